"""Links `native/huge_pages.c` into a program, for `pages=huge`."""

from collections.abc import Iterable

from iodc_spark.toolchain.host import Host

# `realloc` is left out: `mremap` cannot move a block of which only a part has been advised.
_C_ALLOCATORS = ("malloc", "calloc", "aligned_alloc", "posix_memalign")
_CXX_ALLOCATORS = ("_Znwm", "_Znam")


def uses_allocator(imports: Iterable[str]) -> bool:
    """Returns whether a program with these `imports` calls a function that can be wrapped."""
    return not {*_C_ALLOCATORS, *_CXX_ALLOCATORS}.isdisjoint(imports)


def get_link_options(host: Host, is_cxx: bool) -> list[str]:
    """Returns the object file and the linker options that wrap the allocation functions."""
    name, macros = ("huge_pages_cxx.o", ["-DIODC_CXX"]) if is_cxx else ("huge_pages.o", [])
    path = host.build_native(name, ["huge_pages.c"], "-c", "-fexceptions", *macros)
    functions = *_C_ALLOCATORS, *(_CXX_ALLOCATORS if is_cxx else ())
    return [str(path), *(f"-Wl,--wrap={function}" for function in functions)]
