"""Converts the DWARF entry of a function to a `Signature`."""

from dataclasses import replace
from typing import Any

from iodc_spark.errors import KernelError
from iodc_spark.model.layout import DTYPES, INT128, RESULT, STRINGS, Parameter, Signature

_TRANSPARENT_TYPE_TAGS = {
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")
}
_BOOLEAN, _FLOAT, _SIGNED, _SIGNED_CHAR, _UNSIGNED, _UNSIGNED_CHAR = 2, 4, 5, 6, 7, 8
_PUBLIC = 1
_MAX_DEPTH, _MAX_MEMBER_COUNT = 32, 4096


class _UnsupportedTypeError(Exception):
    """The message says what the type is, as in "a union"."""


def resolve_declaration(entry: Any) -> Any:
    """Returns the entry that has the name and type of `entry`, which may be `entry` itself."""
    for attribute in ("DW_AT_specification", "DW_AT_abstract_origin"):
        if attribute in entry.attributes:
            return resolve_declaration(entry.get_DIE_from_attribute(attribute))
    return entry


def get_qualified_name(entry: Any) -> str:
    """Returns the name of `entry` with its C++ namespaces and classes."""
    names, scope = [], resolve_declaration(entry)
    while scope.tag != "DW_TAG_compile_unit":
        names.append(get_name(scope))
        scope = scope.get_parent()
    return "::".join(filter(None, reversed(names)))


def get_name(entry: Any) -> str:
    attribute = entry.attributes.get("DW_AT_name")
    return attribute.value.decode(errors="replace") if attribute else ""


def parse_signature(function: str, entry: Any) -> Signature:
    """Returns the signature of a function entry. Raises `KernelError` if it cannot be a kernel."""
    parser, parameters, subject = _TypeParser(), list[Parameter](), "it takes"
    try:
        for child in entry.iter_children():
            if child.tag == "DW_TAG_unspecified_parameters":
                subject = "it takes"
                raise _UnsupportedTypeError("a varying number of arguments")
            if child.tag == "DW_TAG_formal_parameter":
                declaration = resolve_declaration(child)
                name = get_name(declaration) or f"unnamed_{len(parameters) + 1}"
                subject = f"parameter `{name}` has"
                parameters.append(parser.parse_type(name, _get_type(declaration)))
        subject, return_type = (
            "it returns",
            _get_type(entry) or _get_type(resolve_declaration(entry)),
        )
        if _strip_type(return_type)[0] is None:
            return Signature(function, tuple(parameters), None)
        result = parser.parse_type(RESULT, return_type, depth=1)
        _check_has_name(result)
    except _UnsupportedTypeError as error:
        raise KernelError(
            f"kernel {function}: {subject} {error}, which is not supported.\nA kernel's values are"
            " bool, integers, float, double, structs of those, and pointers to any of them."
        ) from None
    is_number = result.is_plain and not result.pointer
    return Signature(function, tuple(parameters), result.c_type, None if is_number else result)


class _TypeParser:
    """Parses the types of one signature, within limits on their total size."""

    def __init__(self) -> None:
        self._member_count = 0

    def parse_type(self, name: str, type_entry: Any, depth: int = 0) -> Parameter:
        """`depth` is 0 for a parameter, and counts the enclosing types otherwise."""
        if depth > _MAX_DEPTH:
            raise _UnsupportedTypeError("a type that contains itself, or is nested too deeply")
        type_entry, _, typedef = _strip_type(type_entry)
        match None if type_entry is None else type_entry.tag:
            case "DW_TAG_base_type":
                return Parameter(name, _get_number_type(type_entry))
            case "DW_TAG_pointer_type":
                return self._parse_pointer(name, _get_type(type_entry), depth)
            case "DW_TAG_reference_type" if not depth and _strip_type(_get_type(type_entry))[1]:
                return self.parse_type(name, _get_type(type_entry))
            case "DW_TAG_array_type":
                return self._parse_array(name, type_entry, depth)
            case "DW_TAG_structure_type" | "DW_TAG_class_type":
                struct = self._parse_struct(name, type_entry, typedef, depth)
                return struct if depth else _check_has_name(struct)
            case "DW_TAG_union_type":
                raise _UnsupportedTypeError("a union")
        raise _UnsupportedTypeError("a `void *`, a function pointer or a non-const reference")

    def _parse_pointer(self, name: str, pointee: Any, depth: int) -> Parameter:
        target, is_const, _ = _strip_type(pointee)
        if target is not None and get_name(target) == STRINGS and not depth:
            return Parameter(name, STRINGS, pointer=True, const=is_const)
        item = _check_has_name(self.parse_type("", pointee, depth + 1))
        return replace(_create_container(name, item), pointer=True, const=is_const)

    def _parse_array(self, name: str, type_entry: Any, depth: int) -> Parameter:
        value = self.parse_type("", _get_type(type_entry), depth + 1)
        for subrange in reversed(list(type_entry.iter_children())):
            attributes = subrange.attributes
            bound = attributes.get("DW_AT_count") or attributes.get("DW_AT_upper_bound")
            is_constant = bound and bound.form.startswith(("DW_FORM_data", "DW_FORM_udata"))
            extent = bound.value + (bound.name != "DW_AT_count") if is_constant else 0
            if not extent or "DW_AT_GNU_vector" in type_entry.attributes:
                raise _UnsupportedTypeError("a vector type, or an array of no constant length")
            value = replace(_create_container("", value), extent=extent)
        return replace(value, name=name)

    def _parse_struct(self, name: str, type_entry: Any, typedef: Any, depth: int) -> Parameter:
        tag = get_name(type_entry) and f"struct {get_qualified_name(type_entry)}"
        c_type = tag or ("" if typedef is None else get_qualified_name(typedef))
        if get_name(type_entry) == STRINGS:
            raise _UnsupportedTypeError("an iodc_strings other than as a pointer parameter")
        members = []
        for child in type_entry.iter_children():
            attributes, member_name = child.attributes, get_name(child)
            is_static = "DW_AT_declaration" in attributes
            if child.tag not in ("DW_TAG_member", "DW_TAG_inheritance") or is_static:
                continue
            access = attributes.get("DW_AT_accessibility")
            is_public = access.value == _PUBLIC if access else "class" not in type_entry.tag
            if not is_public or not member_name.isidentifier():
                raise _UnsupportedTypeError(f"`{c_type}`, with a base, private or unnamed member")
            if "DW_AT_bit_size" in attributes or _strip_type(_get_type(child))[1]:
                raise _UnsupportedTypeError(f"a bit-field or const member, `{member_name}`")
            self._member_count += 1
            if self._member_count > _MAX_MEMBER_COUNT:
                raise _UnsupportedTypeError(f"more than {_MAX_MEMBER_COUNT} members in all")
            members.append(self.parse_type(member_name, _get_type(child), depth + 1))
        if not members:
            raise _UnsupportedTypeError(f"`{c_type}`, an empty or incomplete struct")
        return Parameter(name, c_type, members=tuple(members))


def _create_container(name: str, item: Parameter) -> Parameter:
    """Returns a pointer or an array of `item`, less the field that says which."""
    if item.extent:
        return Parameter(name, f"__typeof__({item.c_type}) ", item=_check_has_name(item))
    if item.pointer:
        return Parameter(name, item.c_type, item=item)
    return replace(item, name=name)


def _check_has_name(parameter: Parameter) -> Parameter:
    """Returns `parameter`, if generated code can name its type."""
    if not parameter.element:
        raise _UnsupportedTypeError("a struct with neither a tag nor a typedef")
    return parameter


def _get_type(entry: Any) -> Any:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _strip_type(type_entry: Any) -> tuple[Any, bool, Any]:
    """Returns the type without typedefs and qualifiers, its constness, and its last typedef."""
    is_const, typedef = False, None
    while type_entry is not None and type_entry.tag in _TRANSPARENT_TYPE_TAGS:
        is_const |= type_entry.tag == "DW_TAG_const_type"
        typedef = type_entry if type_entry.tag == "DW_TAG_typedef" else typedef
        type_entry = _get_type(type_entry)
    return type_entry, is_const, typedef


def _get_number_type(type_entry: Any) -> str:
    if get_name(type_entry) == "char":
        return "char"
    bit_count = 8 * type_entry.attributes["DW_AT_byte_size"].value
    name = {
        _BOOLEAN: "bool",
        _FLOAT: {32: "float", 64: "double"}.get(bit_count),
        **dict.fromkeys((_SIGNED, _SIGNED_CHAR), f"int{bit_count}_t"),
        **dict.fromkeys((_UNSIGNED, _UNSIGNED_CHAR), f"uint{bit_count}_t"),
    }.get(type_entry.attributes["DW_AT_encoding"].value)
    if name == "int128_t":
        return INT128
    if name is None or name not in DTYPES:
        raise _UnsupportedTypeError(f"the type `{get_name(type_entry)}`")
    return name
