"""The operations on a forest's tables, which `lowering/tree_instructions.py` emits."""

from iodc_spark.codegen.frontend.python.library.registry import define_intrinsic

define_intrinsic(
    "find_leaves(forest: bytes, stride: int, *features) -> bytes",
    "py_find_leaves",
    header="trees.h",
)
for _name, _type in (("get_leaf_value", "float"), ("get_leaf_index", "int")):
    define_intrinsic(
        f"{_name}(values: bytes, index: int) -> {_type}",
        "((const double *){values}.bytes)[{index}]",
    )
