"""The flags and checks that make every build's results bit-identical to the baseline's."""

import re
from functools import lru_cache

from iodc_spark.model.diagnostics import ASSERTION_HANDLER, DIAGNOSTIC_FUNCTIONS
from iodc_spark.model.kernel_spec import CSource

# These slow some programs by 10%, so a program's baseline is built without them.
COSTLY_SEMANTIC_FLAGS = ("-fwrapv", "-fno-strict-aliasing")
# These define behavior that C leaves undefined or implementation-defined, identically in every
# build. They come last on the command line, so that no tuned flag overrides them.
SEMANTIC_FLAGS = (*COSTLY_SEMANTIC_FLAGS, "-fsigned-char", "-fno-trapping-math")

# Switches that change semantics, ABI or arithmetic, that need files, or that do not affect speed.
DENIED_SWITCHES = re.compile(
    r".*(math|fp-|float|cx-|signed-zeros|signaling|single-precision|excess|wrapv|trapv|aliasing"
    r"|short-|pack-struct|struct-return|data-races|finite|exceptions|unwind|null-pointer|lifetime"
    r"|allocation-dce|malloc-dce|assume|strict-|profil|branch-probabilities|vpt|parallelize|harden"
    r"|stack-(clash|protector|check)|var-tracking|opt-info|save-optim|interposition|plt|graphite"
    r"|nest-optimize|live-patch|gc-roots|delayed-branch|section-anchors|unconstrained|rtti|inline-atomics"
    r"|threadsafe|handle-|nothrow|unreachable|toplevel|variable-expansion|sel-sched|selective).*"
)

# Math functions whose results are not exactly specified, and so vary between implementations.
_INEXACT = re.compile(
    r"c?(a?(sin|cos|tan)h?|atan2|sincos|exp(2|10|m1)?|log(2|10|1p)?|pow|cbrt|hypot|erfc?"
    r"|[lt]gamma|[jy][01n])[fl]?|c(abs|arg|sqrt)[fl]?|f(min|max)[fl]?"
)
# The inexact functions that `generate_pure_declarations` declares as const.
_PURE = re.compile(
    r"(a?(sin|cos|tan)h?|exp(2|10|m1)?|log(2|10|1p)?|cbrt|erfc?|tgamma|(?P<binary>atan2|pow|hypot))"
    r"(?P<single>f?)"
)
_FMA_INSTRUCTION = re.compile(r"^\s+(vfn?m(add|sub)\w*|fn?m(add|sub|la|ls)|fcmla)\s", re.MULTILINE)

# Calls whose result or effect is not a function of the record.
_IMPURE = re.compile(
    r"_*(isoc\d+_)?(v?[fd]?(printf|scanf)|f?(put|get)(c|s|char)|getline|getdelim|perror|syslog"
    r"|f?(re|d)?open(at)?|f?close|p?(read|write)v?|fread|fwrite|fflush|[fl]seek|[fl]?x?stat|mmap"
    r"|unlink|remove|rename|mkdir|opendir|socket|connect|send(to|msg)?|recv(from|msg)?|ioctl"
    r"|system|popen|v?fork|exec[lv]\w*|exit|syscall|dlopen|getenv|get(pid|tid|hostname)|sched_getcpu"
    r"|time|times|clock|clock_gettime|gettimeofday|timespec_get|getrusage|u?sleep|nanosleep"
    r"|s?rand(om)?|[dlms]rand48|getrandom|getentropy|arc4random\w*|feset\w+|fetestexcept"
    r"|omp_get_wtime|pthread_create|thrd_create|std(in|out|err))(64)?(_chk|_unlocked|_2)?"
    r"|_ZN?St(3__1)?\d+(w?c(out|err|in|log)|random_device|chrono|filesystem|basic_[io]?fstream|thread).*"
    r"|_ZNSt13basic_filebuf.*"
)
# Calls that change nothing outside the process's memory. Any other may have a side effect.
_EFFECT_FREE = re.compile(
    r"_*(isoc\d+_)?((w?mem|str|stp|wcs|ato|isw?|tow?|mb)[a-z0-9_]*|b(cmp|copy|zero|search)"
    r"|(m|c|re|aligned_)alloc|posix_memalign|free|qsort(_r)?|l{0,2}(abs|div)|ffs(ll?)?|[nh]to[nh][ls]"
    r"|v?sn?printf|v?sscanf|rand_r|gmtime_r|timegm|abort|(sig)?(set|long)jmp"
    r"|(sqrt|fabs|floor|ceil|trunc|l{0,2}(round|rint)|nearbyint|fma|fmod|remainder|remquo|fdim|modf"
    r"|frexp|ldexp|scalbl?n|i?logb|copysign|nextafter|nan|finite|fpclassify|signbit|roundeven"
    r"|nexttoward|significand|drem|scalb)[fl]?|lgamma[fl]?_r|imax(abs|div)|r?index|explicit_bzero"
    r"|swab|rawmemchr|reallocarray|memalign|v?asprintf|[ef]cvt_r|gcvt|difftime|inet_(pton|ntop)"
    r"|c(real|imag|onj|proj)[fl]?)(_chk)?"
    r"|__(assert_fail|errno_location|ctype_\w+|stack_chk_\w+|tls_get_addr|gmon_start__|cxa_\w+"
    r"|gxx_personality_v0|[a-z]+[sdtx][ifc][234]?)|_ITM_\w+|_Unwind_\w+|iodc_\w+|omp_get_\w+"
    r"|_Z(n[wa]|d[la]|N?K?S[tasd]|T[VI])\w+"
)
# Impure calls that only print a diagnostic or exit.
_DIAGNOSTIC = re.compile(
    r"_*(v?f?printf|f?put(c|s|char)|fwrite|fflush|perror|exit|std(out|err))\w*"
)

# Operations that C leaves undefined, and on which compilers and CPUs differ in practice. A tuned
# build traps on them, and the task then runs those rows on the baseline.
_TRAPPED_CHECKS = "integer-divide-by-zero,shift-exponent,float-cast-overflow,builtin"


def get_trap_options(is_gcc: bool, is_threaded: bool) -> list[str]:
    """Returns the options that make a tuned build stop at an undefined operation.

    With -fwrapv, the only signed overflow that GCC checks is INT_MIN / -1; for Clang, see
    `division.py`. A thread cannot trap safely, so `native/threads.c` defers that.
    """
    overflow = ",signed-integer-overflow" if is_gcc else ""
    trap = [] if is_threaded else ["-fsanitize-undefined-trap-on-error"]
    return [f"-fsanitize={_TRAPPED_CHECKS}{overflow}", *trap]


def may_have_side_effects(source: CSource) -> bool:
    """Returns whether running a row again could repeat an effect. A wrapped call cannot."""
    return _has_unknown_symbol(source.imports - _find_wrapped_imports(source))


def prints_diagnostics(source: CSource) -> bool:
    """Returns whether the kernel may print or exit, through the wrappers of `diagnostics.c`."""
    return bool(_find_wrapped_imports(source))


def get_wrapper_options(source: CSource) -> list[str]:
    """Returns the linker options that redirect calls to `diagnostics.c`, if the kernel needs it.

    They cover all its functions, since a compiler may replace `printf` by `puts`, for example.
    """
    if not prints_diagnostics(source) and ASSERTION_HANDLER not in source.imports:
        return []
    return [f"-Wl,--wrap={name}" for name in (*DIAGNOSTIC_FUNCTIONS, ASSERTION_HANDLER)]


def _find_wrapped_imports(source: CSource) -> frozenset[str]:
    # A thread cannot trap safely.
    return frozenset() if source.openmp else _select_diagnostic_symbols(source.imports)


@lru_cache(maxsize=256)
def _select_diagnostic_symbols(imports: frozenset[str]) -> frozenset[str]:
    """Returns none if the kernel has other impure calls: it may then write to a file."""
    symbols = imports & {*DIAGNOSTIC_FUNCTIONS, "stdout", "stderr"}
    is_only_printing = symbols & {*DIAGNOSTIC_FUNCTIONS} and not any(
        map(_IMPURE.fullmatch, imports - symbols)
    )
    return symbols if is_only_printing else frozenset()


@lru_cache(maxsize=256)
def _has_unknown_symbol(imports: frozenset[str]) -> bool:
    return any(
        _IMPURE.fullmatch(name) or not (_EFFECT_FREE.fullmatch(name) or _INEXACT.fullmatch(name))
        for name in imports
    )


def has_nondeterministic_calls(source: CSource) -> bool:
    """Returns whether the kernel makes an impure call other than printing a diagnostic."""
    return not all(map(_DIAGNOSTIC.fullmatch, find_impure_symbols(source)))


def find_impure_symbols(source: CSource) -> list[str]:
    """Returns the kernel's imports whose result or effect is not a function of the record."""
    return sorted(filter(_IMPURE.fullmatch, source.imports - _find_wrapped_imports(source)))


def find_inexact_calls(source: CSource) -> list[str]:
    """Returns the math functions that the kernel calls whose results are not exactly specified."""
    return sorted(filter(_INEXACT.fullmatch, source.imports))


def get_exact_math_options(source: CSource, is_gcc: bool) -> list[str]:
    """Returns options that forbid FMA contraction, and folding or rewriting of inexact calls."""
    # These stay calls, so that a fused instruction always indicates contraction. Clang would use
    # one for `fmod` by a power of 2, perhaps in unreachable code, which has no imports.
    fused = sorted(source.imports & {"fma", "fmaf"}) if is_gcc else ["fmod", "fmodf"]
    return [
        "-ffp-contract=off",
        *(f"-fno-builtin-{name}" for name in find_inexact_calls(source) + fused),
    ]


def get_errno_options(source: CSource) -> list[str]:
    """Returns -fno-math-errno, unless the kernel reads `errno`."""
    return [] if _reads_errno(source) else ["-fno-math-errno"]


def generate_pure_declarations(source: CSource) -> str:
    """Returns C that declares the kernel's math functions as const.

    This restores the exact optimizations that -fno-builtin disables: hoisting a call out of a loop,
    and common subexpression elimination.
    """
    if source.is_cxx or _reads_errno(source):
        return ""
    matches = filter(None, map(_PURE.fullmatch, sorted(source.imports)))
    return "".join(map(_format_const_declaration, matches))


def _format_const_declaration(match: re.Match[str]) -> str:
    float_type = "float" if match["single"] else "double"
    parameters = ", ".join([float_type] * (2 if match["binary"] else 1))
    return f"{float_type} ({match[0]})({parameters}) __attribute__((const));\n"


def _reads_errno(source: CSource) -> bool:
    return "__errno_location" in source.imports


def find_unrequested_fma(assembly: str, source: CSource, is_gcc: bool) -> str | None:
    """Returns the mnemonic of a fused multiply-add that the source does not call for, if any.

    GCC emits one for a complex multiplication despite -ffp-contract=off.
    """
    if not is_gcc and source.imports & {"fma", "fmaf"}:
        return None
    return match[1] if (match := _FMA_INSTRUCTION.search(assembly)) else None
