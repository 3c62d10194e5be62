"""Builds small IR functions and runs single passes on them."""

from itertools import count
from textwrap import dedent

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_not, offset_address
from iodc_spark.codegen.ir_printer import format_body
from iodc_spark.codegen.simd.pipeline import PASSES, PassContext

LOCATION = "kernel.c:1"
X, Y, INDEX = (ir.Var(ir.I32, name) for name in ("x", "y", "i"))
P, Q = ir.Var(ir.POINTER, "p"), ir.Var(ir.POINTER, "q")


def build_int(value):
    return ir.Const(ir.I32, value)


def apply_op(op, left, right):
    return build_binary(op, left, build_int(right) if isinstance(right, int) else right)


def create_array(name, length=4, storage=ir.Storage.LOCAL):
    """Returns an array of `int32_t`."""
    return ir.MemoryObject(f"{name}_0", storage, 4 * length, 4, base_address=name)


def build_element_address(array, index):
    base = ir.Address(array) if isinstance(array, ir.MemoryObject) else array
    index = build_cast(ir.I64, build_int(index) if isinstance(index, int) else index)
    return offset_address(base, build_binary("*", index, ir.Const(ir.I64, 4)))


def build_load(array, index):
    return ir.Op(ir.I32, "load", (build_element_address(array, index),), 4)


def build_store(array, index, value):
    return ir.Store(build_element_address(array, index), value, 4, LOCATION)


def build_counted_loop(bound, *body):
    """Returns `for (; i < bound; i++) body`."""
    block = ir.Block("done")
    exit_test = ir.If(build_not(apply_op("<", INDEX, bound)), [ir.Jump(block)])
    block.body.append(ir.Loop([exit_test, *body, ir.Assign(INDEX, apply_op("+", INDEX, 1))]))
    return block


def create_context(*body, results=(), **options):
    numbers = count(1)
    function = ir.KernelFunction(LOCATION, list(body), lambda stem: f"{stem}_{next(numbers)}")
    function.results = {var.name: var for var in results}
    return PassContext(function, lane_count=8, **options)


def run_pass(name, *body, **options):
    """Returns the printed body after the pass `name`."""
    context = create_context(*body, **options)
    PASSES[name](context)
    return format_body(context.function.body)


def strip_margin(text):
    return dedent(text).strip()
