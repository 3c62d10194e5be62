"""Runs a page's fenced examples from top to bottom, in the working directory.

`python` blocks share one namespace, and `sh` blocks run under `bash -e`. A block whose fence has
`title="NAME"` is written to that file. One under a line `<!-- not run: REASON -->` is skipped.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

FENCE = re.compile(
    r"^(?P<skipped><!-- not run: .+ -->\n)?```(?P<language>\S*)(?: title=\"(?P<title>.+)\")?\n"
    r"(?P<text>(?s:.*?))^```$",
    re.MULTILINE,
)


def run_page(page, namespace):
    """Runs the examples of `page`, and returns the output of its shell blocks."""
    text, output = page.read_text(), ""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for block in FENCE.finditer(text):
        line_number = text.count("\n", 0, block.start("text"))
        if block["skipped"]:
            continue
        if block["title"]:
            Path(block["title"]).write_text(block["text"])
        elif block["language"] == "python":
            exec(compile("\n" * line_number + block["text"], str(page), "exec"), namespace)
        elif block["language"] == "sh":
            command, env = ["bash", "-e", "-c", block["text"]], os.environ | {"PATH": path}
            process = subprocess.run(command, env=env, capture_output=True, text=True)
            message = f"{page.name}:{line_number}\n{process.stdout}{process.stderr[-3000:]}"
            assert not process.returncode, message
            output += process.stdout + process.stderr
    return output
