"""What the front end knows about each function of the C library and each compiler builtin."""

import re
from collections.abc import Collection, Iterable

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import math_model
from iodc_spark.model.diagnostics import DIAGNOSTIC_FUNCTIONS

_EXACT_OPERATORS = "sqrt fabs floor ceil trunc rint round copysign fma"
# Exact on every instruction set, so they have vector forms. The value is the IR operator and type.
EXACT_FUNCTIONS = {
    op + suffix: (op, scalar)
    for op in _EXACT_OPERATORS.split()
    for suffix, scalar in (("", ir.F64), ("f", ir.F32))
}

# Functions that depend only on their arguments, by the codes of the return and parameter types:
# r is double, or float in the variant that ends in f; d double; f float; i int; l long;
# u unsigned long; p a pointer; - void.
_PURE_NAMES_BY_SIGNATURE = {
    "rr": "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 j0 j1"
    " lgamma log log10 log1p log2 logb nearbyint sin sinh tan tanh tgamma y0 y1",
    "rrr": "atan2 fdim fmax fmin fmod hypot nextafter pow remainder",
    "rri": "ldexp scalbn",
    "rrp": "frexp modf",
    "rrrp": "remquo",
    "ir": "ilogb",
    "lr": "llrint llround lrint lround",
    "-rpp": "sincos",
    "ip": "atoi",
    "ipp": "strcasecmp",
    "ippu": "strncasecmp",
    "lp": "atol atoll",
    "dp": "atof",
    "dpp": "strtod",
    "fpp": "strtof",
    "lppi": "strtol strtoll",
    "uppi": "strtoul strtoull",
    "upp": "strcspn strspn",
    "-puup": "qsort",
}
_TYPES_BY_CODE = {"i": ir.I32, "l": ir.I64, "u": ir.U64, "p": ir.POINTER, "d": ir.F64, "f": ir.F32}
PURE_SIGNATURES: dict[str, list[ir.ScalarType | None]] = {
    name + suffix: [real if code == "r" else _TYPES_BY_CODE.get(code) for code in codes]
    for codes, names in _PURE_NAMES_BY_SIGNATURE.items()
    for name in names.split()
    for suffix, real in (("", ir.F64), ("f", ir.F32))[: 1 + ("r" in codes)]
}

# The indexes of the pointer arguments that these write through.
WRITTEN_ARGS: dict[str, tuple[int, ...]] = dict.fromkeys(["frexp", "frexpf", "modf", "modff"], (1,))
WRITTEN_ARGS |= {"qsort": (0,), "sincos": (1, 2), "sincosf": (1, 2)}
WRITTEN_ARGS |= dict.fromkeys(["remquo", "remquof"], (2,))

LONG_DOUBLE_FUNCTIONS = {
    f"{name}l"
    for names in (_EXACT_OPERATORS, _PURE_NAMES_BY_SIGNATURE["rr"], _PURE_NAMES_BY_SIGNATURE["rrr"])
    for name in names.split()
}

# C specifies only the sign of these results (True), or only whether they are 0 (False).
PARTLY_SPECIFIED = dict.fromkeys(["memcmp", "strcmp", "strncmp"], True)
PARTLY_SPECIFIED |= dict.fromkeys(["strcasecmp", "strncasecmp"], True)
PARTLY_SPECIFIED |= dict.fromkeys(["isdigit", "isinf", "signbit", "signbitf"], False)

# Without `__builtin_`, these names are free for any library to define.
_BUILTIN_ONLY = re.compile(
    r"(popcount|clz|ctz|parity)l*|bswap\d+|(inf|huge_val)f?|constant_p|prefetch|assume|expect|trap"
    r"|unreachable|is(inf_sign|finite|(greater|less)(equal)?|lessgreater|unordered)"
    r"|rotate(left|right)\d+|expect_with_probability|unpredictable|assume_aligned"
)

# These have no model, but a compiler may use its builtin even if the source defines one.
UNMODELED_BUILTIN = re.compile(r"imaxabs|finitef?|b(copy|cmp)|mempcpy|stpn?cpy|strncat")

# `native/libm/` computes these in vector code for most arguments.
VECTOR_FAST_PATHS = {
    *("exp", "exp2", "log", "log2", "pow", "sin", "cos", "asin", "acos", "atan", "atan2", "tanh"),
    *("expf", "exp2f", "logf", "powf", "sinf", "cosf", "tanhf"),
    *("asinf", "acosf", "atanf", "atan2f"),
}

CONSTANT_TYPES = {"inf": ir.F64, "huge_val": ir.F64, "nan": ir.F64}
CONSTANT_TYPES |= {name + "f": ir.F32 for name in CONSTANT_TYPES}
NORETURN_FUNCTIONS = ("iodc_fail", "abort", "__assert_fail", "trap", "unreachable")
ALLOCATION_FUNCTIONS = ("malloc", "calloc", "alloca")
MEMORY_FUNCTIONS = ("memcpy", "memmove", "memset")
TYPE_GENERIC_MODELS = (
    "isnan", "isinf", "isinf_sign", "isfinite", "isgreater", "isgreaterequal", "isless",
    "islessequal", "islessgreater", "isunordered",
)  # fmt: skip
BIT_COUNT_FUNCTION = re.compile(r"(popcount|clz|ctz|parity)(l{0,2})")

# glibc's <ctype.h> indexes these tables, from -128 to 255.
CTYPE_TABLES = {
    "__ctype_b_loc": ir.UNSIGNED[2],
    "__ctype_tolower_loc": ir.I32,
    "__ctype_toupper_loc": ir.I32,
}

MODEL_FILE_NAME = "<library>"
# C models, which are inlined like the user's functions. They are looked up without `__builtin_`.
_MODEL_SOURCE = """# 1 "<library>"
typedef unsigned char byte;
typedef unsigned long size;
int abs(int x) { return x < 0 ? -x : x; }
long labs(long x) { return x < 0 ? -x : x; }
long llabs(long x) { return labs(x); }
long expect(long x, long likely) { return x; }
long expect_with_probability(long x, long likely, double probability) { return x; }
long unpredictable(long x) { return x; }
void *assume_aligned(void *pointer, size alignment) { return pointer; }
int isnan(double x) { return x != x; }
int isinf_sign(double x) { return (x == __builtin_inf()) - (x == -__builtin_inf()); }
int isinf(double x) { return __builtin_fabs(x) == __builtin_inf(); }
int isfinite(double x) { return __builtin_fabs(x) < __builtin_inf(); }
int isgreater(double x, double y) { return x > y; }
int isless(double x, double y) { return x < y; }
int isgreaterequal(double x, double y) { return x >= y; }
int islessequal(double x, double y) { return x <= y; }
int islessgreater(double x, double y) { return (x < y) | (x > y); }
int isunordered(double x, double y) { return (x != x) | (y != y); }
int isdigit(int c) { return (unsigned)c - '0' < 10; }
int isascii(int c) { return (unsigned)c < 128; }
int toascii(int c) { return c & 127; }
int ffsl(long x) { return x ? __builtin_ctzl(x) + 1 : 0; }
int ffsll(long x) { return ffsl(x); }
int ffs(int x) { return x ? __builtin_ctz(x) + 1 : 0; }
unsigned rotateleft32(unsigned x, unsigned n) { return x << (n & 31) | x >> (-n & 31); }
unsigned rotateright32(unsigned x, unsigned n) { return x >> (n & 31) | x << (-n & 31); }
size rotateleft64(size x, size n) { return x << (n & 63) | x >> (-n & 63); }
size rotateright64(size x, size n) { return x >> (n & 63) | x << (-n & 63); }
unsigned short bswap16(unsigned short x) { return x << 8 | x >> 8; }
unsigned bswap32(unsigned x) { return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24; }
size bswap64(size x) { return (size)bswap32(x) << 32 | bswap32(x >> 32); }
unsigned short htons(unsigned short x) { return bswap16(x); }
unsigned short ntohs(unsigned short x) { return bswap16(x); }
unsigned htonl(unsigned x) { return bswap32(x); }
unsigned ntohl(unsigned x) { return bswap32(x); }
size strlen(const char *s) { size n = 0; while (s[n]) n++; return n; }
size strnlen(const char *s, size limit) { size n = 0; while (n < limit && s[n]) n++; return n; }
int memcmp(const byte *a, const byte *b, size n) {
    for (size i = 0; i < n; i++) if (a[i] != b[i]) return a[i] - b[i];
    return 0;
}
int strncmp(const byte *a, const byte *b, size n) {
    for (size i = 0; i < n; i++) if (a[i] != b[i] || !a[i]) return a[i] - b[i];
    return 0;
}
int strcmp(const byte *a, const byte *b) { return strncmp(a, b, -1); }
void *memchr(byte *s, int c, size n) {
    for (size i = 0; i < n; i++) if (s[i] == (byte)c) return s + i;
    return 0;
}
char *strchr(char *s, int c) {
    for (;; s++) { if (*s == (char)c) return s; if (!*s) return 0; }
}
char *strcpy(char *to, const char *from) { for (size i = 0; (to[i] = from[i]); i++); return to; }
char *strncpy(char *to, const char *from, size n) {
    char c = 1;
    for (size i = 0; i < n; i++) to[i] = c = c ? from[i] : 0;
    return to;
}
char *strcat(char *to, const char *from) { strcpy(to + strlen(to), from); return to; }
char *strrchr(char *s, int c) {
    for (char *last = 0;; s++) { if (*s == (char)c) last = s; if (!*s) return last; }
}
char *strpbrk(char *s, char *set) { for (; *s; s++) if (strchr(set, *s)) return s; return 0; }
char *strstr(char *s, const char *part) {
    for (;; s++) {
        size i = 0;
        while (part[i] && s[i] == part[i]) i++;
        if (!part[i]) return s;
        if (!s[i]) return 0;
    }
}
void bzero(void *to, size n) { __builtin_memset(to, 0, n); }
"""
_MODEL_SOURCE += math_model.MODEL_SOURCE
_GLIBC_MODEL_SOURCE = """
int tolower(int c) { return c >= -128 && c < 256 ? (*__ctype_tolower_loc())[c] : c; }
int toupper(int c) { return c >= -128 && c < 256 ? (*__ctype_toupper_loc())[c] : c; }
"""


_MODEL_NAMES = frozenset(re.findall(r"(\w+)\(", _MODEL_SOURCE + _GLIBC_MODEL_SOURCE))

# These have no model, but are known to keep no state between calls.
_STATELESS_FUNCTION = re.compile(
    r"iodc_\w+|(__isoc\d+_)?(sscanf|strtou?ll?)|v?snprintf|realloc|bsearch|mem(mem|rchr)"
    r"|str(str|rchr|n?cat|ncpy|n?casecmp|pbrk|n?dup)|__(stack_chk_fail|tls_get_addr)"
)
# These expose state that functions such as `strtol`, `log` and `isalpha` write or read.
_IMPLICIT_STATE = re.compile(r"__errno_location|_*signgam|(set|use)locale")
# These expose state that every floating-point operation reads or writes.
FLOAT_ENVIRONMENT_FUNCTION = re.compile(
    r"(fe(set|get|test|clear|raise|hold|update|enable|disable)(round|except|env|mode)\w*"
    r"|_mm_[gs]etcsr|__builtin_ia32_(ld|st)mxcsr)"
)
_SYMBOL_AFFIX = re.compile(r"^__(isoc\d+|xpg|builtin|sysv)_|64$")
_BUILTIN_NAMES = {
    *EXACT_FUNCTIONS, *PURE_SIGNATURES, *CONSTANT_TYPES, *NORETURN_FUNCTIONS, *CTYPE_TABLES,
    *ALLOCATION_FUNCTIONS, *MEMORY_FUNCTIONS, "free", "signbit", "signbitf", "prefetch",
    *LONG_DOUBLE_FUNCTIONS, "assume",
}  # fmt: skip


def get_model_source(files: Iterable[str]) -> str:
    """Returns the C models to inline, for the C library that `files` were preprocessed with."""
    uses_glibc = any("__ctype_tolower_loc" in text for text in files)
    return _MODEL_SOURCE + _GLIBC_MODEL_SOURCE * uses_glibc


def get_library_name(callee: str) -> str:
    """Returns the name under which this module would list `callee`, or "" if it is not reserved."""
    return "" if _BUILTIN_ONLY.fullmatch(callee) else callee.removeprefix("__builtin_")


def get_base_symbol(symbol: str) -> str:
    """Undoes the renaming that libc headers apply to functions such as `fscanf` and `open`."""
    return _SYMBOL_AFFIX.sub("", symbol)


def is_builtin(callee: str) -> bool:
    """Returns whether `callee` is lowered directly: it affects only its arguments, or aborts."""
    name = get_library_name(callee)
    return name in _BUILTIN_NAMES or bool(BIT_COUNT_FUNCTION.fullmatch(name))


def is_diagnostic(name: str) -> bool:
    """Returns whether the function `name` prints or exits, which only the baseline may do."""
    return name in DIAGNOSTIC_FUNCTIONS


def find_stateful_functions(imports: Collection[str]) -> set[str]:
    """Returns the base symbols of the `imports` that may keep state between calls.

    If one of them exposes implicit state, such as `errno`, then all may.
    """
    has_implicit_state = any(map(_IMPLICIT_STATE.fullmatch, imports))
    return {
        get_base_symbol(name)
        for name in imports
        if not name.startswith("iodc_") and (has_implicit_state or not _is_stateless(name))
    }


def _is_stateless(name: str) -> bool:
    return is_builtin(name) or name in _MODEL_NAMES or bool(_STATELESS_FUNCTION.fullmatch(name))
