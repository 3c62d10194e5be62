from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_printer import format_body
from tests.passes.ir_helpers import (
    INDEX,
    P,
    X,
    Y,
    apply_op,
    build_counted_loop,
    build_load,
    build_store,
    create_array,
    run_pass,
    strip_margin,
)

A, B = create_array("a", 4), create_array("b", 8)


def test_store_index_is_compared_with_the_length_as_unsigned():
    assert run_pass("bounds-checks", build_store(A, INDEX, X)) == strip_margin("""
        fallback if (cast.u32(i) >= 4)
        store.i32 (&a_0 + (cast.i64(i) * 4)), x
    """)


def test_loaded_index_is_loaded_once():
    assert run_pass("bounds-checks", build_store(A, build_load(B, 0), X)) == strip_margin("""
        index_1: i32 = load.i32(&b_0)
        fallback if (cast.u32(index_1) >= 4)
        store.i32 (&a_0 + (cast.i64(index_1) * 4)), x
    """)


def test_pointer_to_several_objects_carries_its_bounds():
    branch = ir.If(
        apply_op("<", X, 0), [ir.Assign(P, ir.Address(A))], [ir.Assign(P, ir.Address(B))]
    )
    *lines, check, store = run_pass("bounds-checks", branch, build_store(P, 0, X)).splitlines()
    assert "\n".join(lines) == strip_margin("""
        if (x < 0):
            start_1: ptr = &a_0
            size_2: i64 = 16
            p: ptr = &a_0
        else:
            start_1: ptr = &b_0
            size_2: i64 = 32
            p: ptr = &b_0
    """)
    assert check.startswith("fallback if (cast.u64((p - start_1)) >= ")
    assert "(size_2 - 3)" in check
    assert store == "store.i32 p, x"


def test_linear_check_is_hoisted_for_the_first_and_last_iteration():
    loop = build_counted_loop(X, ir.Check((apply_op(">=", INDEX, 4),)))
    assert run_pass("check-hoisting", loop) == strip_margin("""
        block done:
            fallback if (i < x) and (i >= 4)
            fallback if (i < x) and ((x - 1) >= 4)
            fallback if (i < x) and ((cast.u32((x - 1)) - cast.u32(i)) >= 16777216)
            loop:
                if !(i < x):
                    exit done
                i: i32 = (i + 1)
    """)


def test_check_stays_in_a_loop_whose_bound_changes():
    loop = build_counted_loop(X, ir.Check((apply_op(">=", INDEX, 4),)), ir.Assign(X, Y))
    expected = format_body([loop])
    assert run_pass("check-hoisting", loop) == expected
