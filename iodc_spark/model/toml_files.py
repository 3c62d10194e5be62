"""Reads the TOML files that users write: program manifests and job queues."""

import io
import json
import re
import tomllib
from pathlib import Path
from typing import Any

_MAX_FILE_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    """Parses a file with any line endings or byte order mark. Raises `ValueError` if invalid."""
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError("it is over 1 MiB.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()[:200]
        raise ValueError(f"it is not TOML. {error}: {line}{_get_hint(line)}") from None


def _get_hint(line: str) -> str:
    if "\\" in line:
        return "\nWrite paths with /, or between 'single quotes'."
    if lookalike := re.search("[\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff]", line):
        return f"\nThe line holds U+{ord(lookalike[0]):04X}. Use ASCII quotes and spaces."
    return ""
