import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.ir_folding import build_select
from iodc_spark.codegen.passes.alias_analysis import UNKNOWN_OBJECT, AliasAnalysis
from iodc_spark.codegen.passes.memory_layout import Addressing
from iodc_spark.codegen.simd.pipeline import PASSES
from tests.passes.ir_helpers import (
    INDEX,
    LOCATION,
    P,
    Q,
    X,
    apply_op,
    build_element_address,
    build_store,
    create_array,
    create_context,
    run_pass,
)

A, B = create_array("a"), create_array("b")
TABLE = create_array("table", storage=ir.Storage.UNIFORM)


def may_alias(body, first, second):
    aliases = AliasAnalysis(body)
    return aliases.find_representative(first) is aliases.find_representative(second)


def assign_either(first, second):
    return ir.Assign(P, build_select(apply_op("<", X, 0), ir.Address(first), ir.Address(second)))


def test_derived_pointer_aliases_only_its_object():
    body = [ir.Assign(P, build_element_address(A, INDEX)), ir.Assign(Q, ir.Address(B))]
    assert may_alias(body, P, A)
    assert not may_alias(body, P, Q)


def test_selected_objects_are_unified():
    assert may_alias([assign_either(A, B)], A, B)


def test_stored_pointer_aliases_every_loaded_pointer():
    load = ir.Op(ir.POINTER, "load", (ir.Address(B),), 8)
    body = [ir.Store(ir.Address(B), ir.Address(A), 8, LOCATION), ir.Assign(P, load)]
    assert may_alias(body, P, A)
    assert may_alias(body, P, UNKNOWN_OBJECT)
    assert not may_alias(body, P, B)


def test_aliased_locals_share_a_padded_arena():
    context = create_context(assign_either(A, B), ir.Assign(Q, ir.Address(TABLE)))
    PASSES["arena-allocation"](context)
    arena = context.memory.get_alias_set(P)
    assert (arena.addressing, arena.size, arena.interleave_size) == (Addressing.ARENA, 64, 4)
    assert sorted(arena.offsets.values()) == [0, 32]
    assert context.memory.get_alias_set(Q).addressing is Addressing.RELATIVE


def test_pointer_to_local_or_uniform_memory_is_rejected():
    with pytest.raises(VectorizationError, match="one pointer may refer to"):
        run_pass("arena-allocation", assign_either(A, TABLE))


def test_write_to_uniform_memory_needs_an_enclosing_if():
    branch = ir.If(apply_op("<", X, 0), [build_store(TABLE, 0, X)], is_source_branch=True)
    assert run_pass("illegal-writes", branch).startswith("if (x < 0):\n    fallback")
    with pytest.raises(VectorizationError, match="this writes to"):
        run_pass("illegal-writes", build_store(TABLE, 0, X))
