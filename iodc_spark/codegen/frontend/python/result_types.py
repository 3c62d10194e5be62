"""Computes the type of an entry's result, and what the call adds to its receiver's contents."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Constant, Operation
from iodc_spark.codegen.frontend.python.library.signatures import TypeExpression, TypeTerm
from iodc_spark.codegen.frontend.python.overloads import Overload, list_slot_indexes
from iodc_spark.codegen.frontend.python.value_types import Cell, Representation, Type

Bindings = defaultdict[str, Type]
_ARRAY = vt.get_mask("ndarray")
_ITEMS_VIEW = vt.get_mask("dict_items")
_NUMPY_ITEMS = Type(vt.get_mask("np_bool np_int32 np_int64 np_float32 np_float64 ndarray"))
_FIXED_ITEMS = {
    vt.STR | vt.CHAR: Type(vt.STR),
    vt.get_mask("bytes"): Type(vt.INT),
    vt.get_mask("dense_vector sparse_vector"): Type(vt.get_mask("np_float64")),
}
_UNBOXED_KINDS = {
    Representation.BOOL: vt.BOOL,
    Representation.INT: vt.INT,
    Representation.FLOAT: vt.FLOAT,
}
_RECORD_PREFIXES = {"build_tuple": 0, "build_row": 1, "build_namedtuple": 2}
_IMMUTABLE_CELLS = vt.ANY.cells | vt.JSON.cells


def get_item_type(container: Type) -> Type:
    """Returns the type of what iteration yields."""
    items = [cell.item for cell in container.cells if cell.mask & container.mask]
    items += (item for mask, item in _FIXED_ITEMS.items() if mask & container.mask)
    if container.mask & _ARRAY and not any(cell.mask & _ARRAY for cell in container.cells):
        items.append(_NUMPY_ITEMS)
    return vt.join_types(items)


def box_type(value_type: Type) -> Type:
    return Type(vt.box_mask(value_type.mask), value_type.cells)


def find_field_index(cell: Cell, key: object) -> int | None:
    """Returns the index of a record's field, by its name or by an index that may be negative."""
    if cell.fields is None:
        return None
    if type(key) is int and -len(cell.fields) <= key < len(cell.fields):
        return key
    names = (cell.names or ())[: len(cell.fields)]
    return names.index(key) if type(key) is str and key in names else None


class Heap:
    """The cells of the containers that operations create. Their contents only grow."""

    def __init__(self) -> None:
        self.is_changed = False
        self.mutated_cells: set[Cell] = set()
        self._cells: dict[Hashable, Cell] = {}

    def infer_result(self, operation: Operation, overload: Overload, types: Sequence[Type]) -> Type:
        """Returns the result's type, for arguments of `types`."""
        entry, bindings = overload.entry, Bindings(Type)
        parameters = entry.signature.python.parameters
        for name, parameter in parameters.items():
            if name in overload.slots:
                for index in list_slot_indexes(overload.slots[name]):
                    _bind_variables(parameter.annotation, types[index], bindings)
            elif parameter.default is None:
                _bind_variables(parameter.annotation, Type(vt.NONE), bindings)
            elif type(parameter.default) is int:
                _bind_variables(parameter.annotation, Type(vt.INT), bindings)
        if entry.mutates:
            self.mutated_cells |= types[0].cells
            for term in next(iter(parameters.values())).annotation.terms:
                contents = [
                    self._instantiate_type(each, bindings, operation) for each in term.arguments
                ]
                for cell in types[0].cells:
                    if cell.mask & term.mask and contents and not term.mask & _ARRAY:
                        self._widen_cell(cell, *contents)
            if operation.name.startswith("operator.i"):
                return types[0]
        special = self._infer_special_result(operation, overload, types)
        return special or self._instantiate_type(entry.signature.result, bindings, operation)

    def _infer_special_result(
        self, operation: Operation, overload: Overload, types: Sequence[Type]
    ) -> Type | None:
        """Returns a type that a signature cannot express, if the operation has one."""
        name, arguments = operation.name, operation.arguments
        if name in _RECORD_PREFIXES:
            prefix_size = _RECORD_PREFIXES[name]
            mask = overload.entry.signature.result.mask
            result = self._create_record(operation, mask, types[prefix_size:])
            if prefix_size and isinstance(names := arguments[prefix_size - 1], Constant):
                next(iter(result.cells)).names = names.value
            return result
        if name == "build_dict":
            contents = (vt.join_types(types[start::2]) for start in (0, 1))
            return self._create_container(operation, vt.get_mask("dict"), *contents)
        match name, arguments:
            case ".findall" | ".split", [Constant(value=re.Pattern(groups=group_count)), *_]:
                return self._infer_match_list(operation, group_count)
        if name == "freeze" or (name == "unpack" and not overload.entry.raises):
            return types[0]
        if not types or types[0].mask & ~vt.TUPLES or not types[0].cells:
            return None
        if name in ("operator.getitem", "load_item") and isinstance(arguments[1], Constant):
            key = None if arguments[1].is_bound else arguments[1].value
        elif overload.entry.signature.name == "get_field" and name[0] == "@":
            key = name[1:]
        else:
            return None
        return vt.join_types(
            cell.item if (index := find_field_index(cell, key)) is None else cell.fields[index]  # type: ignore[index]
            for cell in types[0].cells
        )

    def _infer_match_list(self, operation: Operation, group_count: int) -> Type:
        """Returns the type of `findall` or `split` for a pattern with `group_count` groups."""
        item = Type(vt.STR | (vt.NONE if operation.name == ".split" and group_count else 0))
        if operation.name == ".findall" and group_count > 1:
            item = self._create_record((operation,), vt.get_mask("tuple"), [item] * group_count)
        return self._create_container(operation, vt.get_mask("list"), item)

    def _instantiate_type(
        self, expression: TypeExpression, bindings: Bindings, key: Hashable
    ) -> Type:
        if expression.representation is not Representation.BOXED:
            return Type(_UNBOXED_KINDS.get(expression.representation, expression.mask))
        terms = expression.terms
        return vt.join_types(self._instantiate_term(t, bindings, (key, id(t))) for t in terms)

    def _instantiate_term(self, term: TypeTerm, bindings: Bindings, key: Hashable) -> Type:
        if term.is_variable:
            return bindings[term.name]
        if term.name == "json":
            return vt.JSON
        if not term.arguments:
            cells = frozenset(cell for cell in vt.ANY.cells if cell.mask & term.mask)
            return Type(term.mask, cells)
        contents = [self._instantiate_type(each, bindings, key) for each in term.arguments]
        if term.mask & _ITEMS_VIEW and len(contents) == 2:
            contents = [self._create_record((key,), vt.get_mask("tuple"), contents)]
        elif term.mask & vt.TUPLES and not term.is_variadic and len(contents) > 1:
            return self._create_record(key, term.mask, contents)
        return self._create_container(key, term.mask, *contents)

    def _create_container(self, key: Hashable, mask: int, *contents: Type) -> Type:
        cell = self._cells.setdefault(key, Cell(mask))
        self._widen_cell(cell, *contents)
        return Type(mask, frozenset([cell]))

    def _create_record(self, key: Hashable, mask: int, fields: Sequence[Type]) -> Type:
        result = self._create_container(key, mask, vt.join_types(fields))
        cell = self._cells[key]
        old_fields = cell.fields or [Type()] * len(fields)
        cell.fields = [
            old.join_type(box_type(new)) for old, new in zip(old_fields, fields, strict=True)
        ]
        self.is_changed |= cell.fields != old_fields
        return result

    def _widen_cell(self, cell: Cell, item: Type, value: Type = vt.NEVER) -> None:
        if cell in _IMMUTABLE_CELLS:
            return
        old_contents = cell.item, cell.value
        cell.item, cell.value = (
            cell.item.join_type(box_type(item)),
            cell.value.join_type(box_type(value)),
        )
        self.is_changed |= (cell.item, cell.value) != old_contents


def _bind_variables(expression: TypeExpression, actual: Type, bindings: Bindings) -> None:
    """Adds what each type variable in `expression` matches in `actual` to `bindings`."""
    explicit_mask = sum(term.mask for term in expression.terms if not term.is_variable)
    for term in expression.terms:
        if term.is_variable:
            matched = box_type(actual).narrow_kinds(~explicit_mask)
            bindings[term.name] = bindings[term.name].join_type(matched)
        elif term.arguments and (matched := box_type(actual).narrow_kinds(term.mask)).mask:
            _bind_contents(term, matched, bindings)


def _bind_contents(term: TypeTerm, actual: Type, bindings: Bindings) -> None:
    item = get_item_type(actual)
    if len(term.arguments) == 1:
        _bind_variables(term.arguments[0], item, bindings)
    elif term.mask & vt.MAPPINGS:
        _bind_variables(term.arguments[0], item, bindings)
        _bind_variables(term.arguments[1], vt.join_types(c.value for c in actual.cells), bindings)
    else:
        records = item if term.mask & _ITEMS_VIEW else actual
        for index, argument in enumerate(term.arguments):
            for cell in records.cells:
                has_field = cell.fields is not None and index < len(cell.fields)
                _bind_variables(argument, cell.fields[index] if has_field else cell.item, bindings)  # type: ignore[index]
            if records.mask & vt.STR:
                _bind_variables(argument, Type(vt.STR), bindings)
