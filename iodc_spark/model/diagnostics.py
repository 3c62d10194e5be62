"""The C library functions with which a kernel reports an error, and what a call of one does."""

from enum import IntEnum

# `native/diagnostics.c` wraps each of these, and `ASSERTION_HANDLER`.
DIAGNOSTIC_FUNCTIONS = (
    "printf", "fprintf", "vprintf", "vfprintf", "puts", "fputs", "putc", "fputc", "putchar",
    "fwrite", "fflush", "perror", "exit", "_exit", "_Exit",
    "__printf_chk", "__fprintf_chk", "__vprintf_chk", "__vfprintf_chk",
)  # fmt: skip
ASSERTION_HANDLER = "__assert_fail"


class DiagnosticMode(IntEnum):
    """What a wrapped call does. `native/diagnostics.h` has the same values."""

    PRINT = 0  # in the baseline's first run of a production row
    MUTE = 1  # in a repeated run: a print does nothing, and an exit aborts
    TRAP = 2  # in a tuned build's production run, so that the baseline reruns the rows
