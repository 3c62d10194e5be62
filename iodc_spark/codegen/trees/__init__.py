"""Turns nests of comparisons against literals into tables, which `iodc_trees.h` evaluates.

`forest` is the model that the C and Python front ends share, and `encoding` gives its tables.
The `c_` modules rewrite preprocessed C as text, since a parser is too slow for exported models.
"""

import re
from collections.abc import Iterable
from itertools import islice

_NESTED_COMPARISON = re.compile(
    rb"\bif\s*\([^;{}<>]{1,200}+(?:(?<=-)>[^;{}<>]{1,200}+)*+[<>][^;{}]{1,200}?\d[fF.\s)]*\)"
    rb"(?=[\s{]*if\b)"
)
_MIN_NESTED_COMPARISONS = 4


def may_have_trees(files: Iterable[bytes]) -> bool:
    """Returns whether C source is worth rewriting. This is an estimate, made in milliseconds."""
    matches = (*_NESTED_COMPARISON.finditer(text) for text in files)
    return len(list(islice(matches, _MIN_NESTED_COMPARISONS))) == _MIN_NESTED_COMPARISONS
