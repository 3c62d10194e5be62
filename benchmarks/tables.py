"""Markdown tables, in which the benchmarks print their results."""


def format_markdown_table(headings, rows):
    """Returns a Markdown table. Each cell is converted with `str`."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
