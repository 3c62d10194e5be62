"""Finds out which native routines give the results of the installed NumPy."""

import importlib
import importlib.util
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_SAMPLE_COUNT = 20_000


@cache
def format_blas_path() -> str:
    """Returns the path of the OpenBLAS in NumPy's wheel as a C string, which is empty without one.

    Other builds of NumPy may link any BLAS, so their products fall back. NumPy is not imported.
    """
    spec = importlib.util.find_spec("numpy")
    paths = []
    if spec and spec.origin:
        paths = list(Path(spec.origin).parents[1].glob("numpy.libs/libscipy_openblas64_*.so"))
    path = bytes(paths[0]) if len(paths) == 1 else b""
    characters = (chr(byte) if _is_plain_byte(byte) else f"\\{byte:03o}" for byte in path)
    return f'"{"".join(characters)}"'


def _is_plain_byte(byte: int) -> bool:
    return bytes([byte]).isalnum() or byte in b"/._-"


@cache
def is_computed_by_libm(ufunc_name: str) -> bool:
    """Returns whether a float64 ufunc agrees with libm, which it calls unless it has SIMD code.

    NumPy selects its routines by CPU, and those for AVX-512 round differently.
    """
    ufunc = getattr(importlib.import_module("numpy"), ufunc_name)
    function = getattr(math, ufunc_name.replace("arc", "a").replace("power", "pow"))
    generator = random.Random(0)
    limit = 1 if ufunc_name in ("arcsin", "arccos") else 4
    columns = [[limit * generator.random() for _ in range(_SAMPLE_COUNT)] for _ in range(ufunc.nin)]
    return bool(ufunc(*columns).tolist() == list(map(function, *columns, strict=True)))


@dataclass(frozen=True)
class LibmChecks(Mapping[str, str]):
    """The `checks` of an entry: fall back on `condition`, unless `is_computed_by_libm(ufunc_name)`.

    The probe imports NumPy, so it runs only when a call of the entry is translated.
    """

    ufunc_name: str
    condition: str = "true"

    def __getitem__(self, condition: str) -> str:
        return self._get_checks()[condition]

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_checks())

    def __len__(self) -> int:
        return len(self._get_checks())

    def _get_checks(self) -> dict[str, str]:
        is_exact = is_computed_by_libm(self.ufunc_name)
        return {} if is_exact else {self.condition: "PY_FALLBACK_UNSUPPORTED"}
