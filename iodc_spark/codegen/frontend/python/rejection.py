"""Refuses a typed function that has side effects, or whose rows would all fall back."""

from collections.abc import Iterator

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from iodc_spark.codegen.frontend.python.inference import TypeInference
from iodc_spark.codegen.frontend.python.lowering.context import Lowering
from iodc_spark.model.udf_status import FallbackSite, RowStatus


def reject_side_effects(inference: TypeInference, sites: list[FallbackSite]) -> None:
    """Refuses a function that is seen to change what outlives a call. Other changes fall back."""
    for block in inference.terminator_types:
        if isinstance(end := block.terminator, cfg.Fallback) and end.status is RowStatus.MUTATION:
            site = sites[end.site]
            raise UnsupportedFunctionError(f"{site.operation} outlives the call", site)
    for operation, (types, dispatch, _) in inference.operations.items():
        mutates = any(case.overload and case.overload.entry.mutates for case in dispatch.cases)
        # Reading a `defaultdict` changes it only if the key is missing.
        if mutates and operation.name != "operator.getitem":
            cells, site = types[0].cells, sites[operation.site]
            if cells and all(cell.is_shared for cell in cells):
                raise UnsupportedFunctionError(f"{site.operation} changes a captured object", site)


def reject_unless_useful(
    lowering: Lowering, inference: TypeInference, sites: list[FallbackSite]
) -> None:
    """Refuses a function that returns natively only if an argument is None, or never.

    It types the graph again, so `inference` must not be used afterwards.
    """
    if not any(_list_dead_ends(inference, sites)):
        return
    for parameter in lowering.entry.parameters:
        if parameter.type.mask != vt.NONE:
            parameter.type = parameter.type.narrow_kinds(~vt.NONE)
    inference = TypeInference(lowering.entry, lowering.exception_classes)
    if any(isinstance(block.terminator, cfg.Return) for block in inference.terminator_types):
        return
    if dead_ends := list(_list_dead_ends(inference, sites)):
        # An exception is the function's own behavior, and so is less likely to be the cause.
        raise min(dead_ends, key=lambda dead_end: dead_end[0])[1]


def _list_dead_ends(
    inference: TypeInference, sites: list[FallbackSite]
) -> Iterator[tuple[bool, UnsupportedFunctionError]]:
    """Yields an error for each reachable point that no row passes, with whether it raises."""
    for block in inference.blocks:
        if block in inference.terminator_types:
            if isinstance(end := block.terminator, cfg.Fallback):
                site, raises = sites[end.site], end.status is RowStatus.EXCEPTION
                problem = "is always reached" if raises else "is not supported"
                yield raises, UnsupportedFunctionError(f"{site.operation} {problem}", site)
            continue
        operation = next(each for each in block.body if not each.result.type.mask)
        types, dispatch, _ = inference.operations[operation]
        raises = dispatch.is_exhaustive
        if not (raises and operation.handler):
            site, problem = sites[operation.site], "fails" if raises else "is not supported"
            reason = f"{site.operation} {problem} for ({', '.join(map(str, types))})"
            yield raises, UnsupportedFunctionError(reason, site)
