"""Generates random nested schemas, tables of them, and C identity kernels for them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

import iodc_spark as iodc
from tests.support import create_c_kernel

_C_TYPES = {
    T.BooleanType(): ["bool"],
    T.ByteType(): ["int8_t", "int"],
    T.ShortType(): ["int16_t"],
    T.IntegerType(): ["int32_t", "long long"],
    T.LongType(): ["int64_t"],
    T.FloatType(): ["float", "double"],
    T.DoubleType(): ["double"],
    T.DateType(): ["int32_t"],
    T.TimestampType(): ["int64_t"],
    T.TimestampNTZType(): ["int64_t"],
    T.DayTimeIntervalType(): ["int64_t"],
    T.DecimalType(9, 0): ["int32_t", "int64_t"],
    T.DecimalType(14, 2): ["int64_t", "__int128"],
    T.DecimalType(38, 10): ["__int128"],
}
_LEAF_TYPES = [*_C_TYPES, T.StringType(), T.StringType(), T.BinaryType()]
_KEY_TYPES = [T.StringType(), T.IntegerType(), T.DateType()]
_TEXTS = ["", "a", "né", "€uro", "two words", "long " * 70]


def generate_schema(rng, column_count, depth=3):
    return T.StructType(
        [T.StructField(f"c{index}", _generate_type(rng, depth)) for index in range(column_count)]
    )


def _generate_type(rng, depth):
    match rng.randrange(5) if depth else None:
        case 0 | 1:
            return T.ArrayType(_generate_type(rng, depth - 1))
        case 2:
            return generate_schema(rng, rng.randint(1, 3), depth - 1)
        case 3:
            return T.MapType(rng.choice(_KEY_TYPES), _generate_type(rng, depth - 1))
    return rng.choice(_LEAF_TYPES)


def generate_table(rng, schema, row_count):
    """Returns a table with nulls and slices at every level, and values under its nulls."""
    arrow_type = to_arrow_type(schema, timezone="UTC")
    return pa.table(
        [_generate_array(rng, field.type, row_count) for field in arrow_type], schema.names
    )


def _generate_array(rng, arrow_type, length):
    offset = rng.randrange(12)
    total = offset + length
    null_probability = rng.choice([0, 0.2, 0.2, 0.9])
    is_null = np.array([rng.random() < null_probability for _ in range(total)], bool)
    validity = pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    if pa.types.is_struct(arrow_type):
        buffers, children = [], [_generate_array(rng, each.type, total) for each in arrow_type]
    elif pa.types.is_nested(arrow_type):
        lengths = [rng.randrange(4) for _ in range(total)]
        buffers = [pa.py_buffer(np.cumsum([0, *lengths], dtype=np.int32))]
        children = [_generate_items(rng, arrow_type, lengths)]
    else:
        values = pa.array([_generate_leaf(rng, arrow_type) for _ in range(total)], arrow_type)
        buffers, children = values.buffers()[1:], None
    return pa.Array.from_buffers(arrow_type, total, [validity, *buffers], children=children)[
        offset:
    ]


def _generate_items(rng, arrow_type, lengths):
    if not pa.types.is_map(arrow_type):
        return _generate_array(rng, arrow_type.value_type, sum(lengths))
    keys = [key for length in lengths for key in rng.sample(range(100), length)]
    columns = [
        pa.array(keys, pa.int32()).cast(arrow_type.key_type),
        _generate_array(rng, arrow_type.item_type, len(keys)),
    ]
    return pa.StructArray.from_arrays(columns, fields=list(arrow_type.field(0).type))


def _generate_leaf(rng, arrow_type):
    if pa.types.is_string(arrow_type):
        return rng.choice(_TEXTS)
    if pa.types.is_binary(arrow_type):
        return rng.randbytes(rng.randrange(5))
    if pa.types.is_boolean(arrow_type):
        return rng.random() < 0.5
    if pa.types.is_floating(arrow_type):
        return rng.choice([rng.uniform(-1e9, 1e9), 0.0, float("inf"), 1e-30])
    if pa.types.is_decimal(arrow_type):
        limit = 10**arrow_type.precision - 1
        unscaled = rng.choice([limit, -limit, 0, rng.randint(-limit, limit)])
        return Decimal(f"{unscaled}E-{arrow_type.scale}")
    if pa.types.is_temporal(arrow_type):
        return rng.randrange(20_000 if arrow_type.bit_width == 32 else 10**15)
    limit = 2 ** (arrow_type.bit_width - 1)
    return rng.choice([-limit, limit - 1, rng.randrange(-limit, limit)])


def create_identity_kernel(rng, schema, language="c"):
    """Returns a kernel that takes the fields of `schema` as columns, and returns their struct."""
    generator = _DeclarationGenerator(rng)
    members = [
        each for field in schema for each in generator.declare_value(field.name, field.dataType)
    ]
    row_type = generator.define_struct(members)
    parameters = ", ".join(members)
    names = ", ".join(member.replace("*", " ").split()[-1] for member in members)
    declaration = f"{row_type} row = {{{names}}};"
    function, outputs = rng.choice(
        [
            (f"{row_type} f({parameters}) {{ {declaration} return row; }}", {}),
            (
                f"void f({parameters}, {row_type} *out) {{ {declaration} *out = row; }}",
                {"out": iodc.Out()},
            ),
        ]
    )
    text = "\n".join([*generator.definitions, function])
    return create_c_kernel(text, returns=schema, language=language).bind(**outputs)


class _DeclarationGenerator:
    """Chooses at random among the ways to declare each Spark type in C."""

    def __init__(self, rng):
        self._rng, self.definitions = rng, []

    def define_struct(self, members):
        name, body = f"S{len(self.definitions)}", "".join(f"{member}; " for member in members)
        is_typedef = self._rng.random() < 0.5
        self.definitions.append(
            f"typedef struct {{ {body}}} {name};" if is_typedef else f"struct {name} {{ {body}}};"
        )
        return name if is_typedef else f"struct {name}"

    def declare_members(self, struct_type):
        fields = self._rng.sample(struct_type.fields, len(struct_type))
        return [
            member for each in fields for member in self.declare_value(each.name, each.dataType)
        ]

    def declare_value(self, name, data_type, is_nullable=True):
        rng, null = self._rng, [f"bool {name}_null"] * is_nullable
        const, length = rng.choice(["const ", "const ", ""]), [f"int {name}_len"]
        match data_type:
            case T.StringType():
                return [f"{const}char *{name}", *length * rng.randrange(2), *null]
            case T.BinaryType():
                return [f"{const}uint8_t *{name}", *length, *null]
            case T.StructType():
                struct = self.define_struct(self.declare_members(data_type))
                return [rng.choice([f"{struct} {name}", f"{const}{struct} *{name}"]), *null]
            case T.MapType():
                members = self.declare_value("key", data_type.keyType, is_nullable=False)
                entry = self.define_struct(
                    members + self.declare_value("value", data_type.valueType)
                )
                return [f"{const}{entry} *{name}", *length, *null]
            case T.ArrayType():
                item, scale = self._declare_item(name, data_type.elementType)
                nulls = f"{rng.choice(['const ', ''])}bool *{name}_nulls"
                return [f"{item} {const}*{name}", *length, nulls, *scale, *null]
        number, scale = self._declare_item(name, data_type)
        return [f"{number} {name}", *scale, *null]

    def _declare_item(self, name, data_type):
        """Returns the C type of an array's items, and the declaration of any scale."""
        rng = self._rng
        if data_type in _C_TYPES:
            has_scale = getattr(data_type, "scale", 0) > 0
            return rng.choice(_C_TYPES[data_type]), [f"int32_t {name}_scale"] * has_scale
        if isinstance(data_type, T.StructType):
            struct = self.define_struct(self.declare_members(data_type))
            return rng.choice([struct, struct, f"const {struct} *"]), []
        if data_type == T.StringType() and rng.random() < 0.5:
            return "const char *", []
        return self.define_struct(self.declare_value("item", data_type, rng.random() < 0.3)), []
