"""Makes INT_MIN / -1 trap in a Clang build, as it does on the baseline.

Clang checks that case only under its signed-overflow sanitizer, which also traps on wrapping, or
assumes that it never happens where an ignore list exempts it. So the check is added to the IR.
"""

import re

_DIVISION = re.compile(r"= (sdiv|srem) i(32|64|128) ([^,\s]+), (%[\w.]+)")
_TRAP_DECLARATION = "declare void @llvm.trap()"
_CHECKED_FUNCTION = """
define internal i{bits} @iodc.{operation}.i{bits}(i{bits} %a, i{bits} %b) alwaysinline nounwind {{
  %is_min = icmp eq i{bits} %a, {minimum}
  %is_minus_one = icmp eq i{bits} %b, -1
  %overflows = and i1 %is_min, %is_minus_one
  br i1 %overflows, label %trap, label %divide
trap:
  call void @llvm.trap()
  unreachable
divide:
  %result = {operation} i{bits} %a, %b
  ret i{bits} %result
}}
"""


def add_overflow_checks(module: str) -> str:
    """Returns unoptimized LLVM assembly in which each signed division by a variable is checked."""
    functions = [
        _CHECKED_FUNCTION.format(operation=operation, bits=bits, minimum=-(2 ** (int(bits) - 1)))
        for operation, bits in sorted({match[:2] for match in _DIVISION.findall(module)})
    ]
    declaration = "" if _TRAP_DECLARATION in module else _TRAP_DECLARATION
    checked = _DIVISION.sub(r"= call i\2 @iodc.\1.i\2(i\2 \3, i\2 \4)", module)
    return "\n".join([checked, declaration, *functions])
