from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import Liveness, can_fall_through, has_escaping_jump
from tests.passes.ir_helpers import INDEX, LOCATION, X, Y, apply_op, build_counted_loop, run_pass


def test_assignment_kills_its_variable_and_uses_its_operands():
    assignment = ir.Assign(Y, X)
    liveness = Liveness([assignment], frozenset({Y}))
    assert (liveness.live_in[assignment], liveness.live_out[assignment]) == ({X}, {Y})


def test_variable_is_live_across_the_back_edge():
    update = ir.Assign(X, INDEX)
    loop = build_counted_loop(9, ir.Assign(Y, X), update)
    assert Liveness([loop], frozenset({Y})).live_out[update] == {X, Y, INDEX}


def test_jump_skips_a_later_assignment():
    block = ir.Block("end")
    block.body += [ir.If(apply_op("<", X, 0), [ir.Jump(block)]), ir.Assign(Y, X)]
    assert Liveness([block], frozenset({Y})).live_in[block] == {X, Y}


def test_chain_of_dead_assignments_is_removed():
    body = ir.Assign(INDEX, X), ir.Assign(Y, INDEX), ir.Assign(Y, X)
    assert run_pass("dead-assignments", *body, results=[Y]) == "y: i32 = x"


def test_call_with_a_dead_result_is_kept():
    body = ir.Assign(X, INDEX), ir.Call(Y, "f", (X,), LOCATION)
    assert run_pass("dead-assignments", *body) == "x: i32 = i\ny: i32 = call f(x)"


def test_if_falls_through_unless_both_branches_exit():
    condition, jump = apply_op("<", X, 0), ir.Jump(ir.Block("end"))
    assert can_fall_through([ir.If(condition, [jump])])
    assert not can_fall_through([ir.If(condition, [jump], [ir.ScalarFallback()])])


def test_loop_exit_escapes_the_loop_but_not_its_block():
    block = build_counted_loop(X)
    assert has_escaping_jump(block.body)
    assert not has_escaping_jump([block])
