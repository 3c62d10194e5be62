"""Emits a kernel's adapter: a function of flat slots that calls the kernel with its own types.

The batch loop and the vectorizer treat the adapter as the kernel.
"""

from iodc_spark.model.layout import Layout
lazy from iodc_spark.codegen.adapter.function import AdapterFunction


def emit_adapter(layout: Layout, is_cxx: bool, is_for_lanes: bool = False) -> str:
    """Returns the definition of `layout.entry_function`, or "" if that is the kernel itself.

    The text for lanes has no macro, and variable-length arrays in place of scratch buffers.
    """
    if not layout.declared.has_adapter:
        return ""
    return AdapterFunction(layout, is_cxx, is_for_lanes).emit_definition()
