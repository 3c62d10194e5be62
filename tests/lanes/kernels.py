"""The kernel template, input table and builds that the lanes tests share."""

import numpy as np
import pyarrow as pa

from tests.lanes.compare import get_compiler_names
from tests.support import create_c_kernel

HEADERS = "".join(
    f"#include <{name}.h>\n" for name in ("assert", "ctype", "float", "stdio", "stdlib", "string")
)
RNG = np.random.default_rng(0)
ROW_COUNT = 203
TABLE = pa.table(
    {
        "a": RNG.permutation(np.arange(ROW_COUNT, dtype=np.int32) % 120 - 20),
        "s": ["".join(RNG.choice(list("aB 1.,7z"), n)) for n in RNG.integers(0, 40, ROW_COUNT)],
    }
)
BUILDS = [
    {"compiler": name, "target": "native", "lanes": "16", "specialise": specialise}
    for name, specialise in zip(get_compiler_names(), ("on", "off"), strict=False)
]


def select_build(name):
    """Returns one of `BUILDS` for the case `name`. Compiling each case with all is too slow."""
    return BUILDS[len(name) % len(BUILDS)]


def create_kernel(body, declarations=""):
    """Returns the kernel `f(a, s)`, with `declarations` on line 1 and `body` on line 2."""
    first_line = " ".join(declarations.split()) + " double f(int32_t a, const char *s) {"
    return create_c_kernel(f"{HEADERS}#line 1\n{first_line}\n{body}\n}}")
