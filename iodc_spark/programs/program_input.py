"""An input on which trials run a program."""

from pathlib import Path
from typing import NamedTuple


class ProgramInput(NamedTuple):
    """A saved input, with the suffixes by which the program may choose formats."""

    path: Path
    input_suffix: str = ""
    output_suffix: str = ""
