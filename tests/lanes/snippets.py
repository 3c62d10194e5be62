"""Statement templates and literals for `generator`.

In a template, `$I` is an integer expression, `$R` a real one, `$T` a condition, `$K` an integer
type, `$C` an integer constant, `$F` a real constant, `$L` a string literal and `$A` an assignment.
Each occurrence is generated independently. `MIX` adds an integer to the function's result.
"""

PRELUDE = r"""
#define MIX(value) (hash = hash * 31 + (uint64_t)(value))
typedef struct { char tag; int64_t wide; int16_t narrow; } padded;
typedef struct { int32_t position, limit; } cursor;
typedef struct link { const struct link *next; int32_t value; } link;
typedef union { float real; uint32_t bits; uint8_t octets[4]; } pun;
enum level { LOW = -3, MIDDLE, HIGH = 1 << 30, TOP };
enum flag { FIRST = 1, SECOND = FIRST << 1, BOTH = FIRST | SECOND };
static const link head = {0, 77};
static const int32_t shadowed = 41;
static const int16_t grid[3][4] = {{1, -2}, [2] = {[1] = 7, 8}, [1][3] = -32768};
static const struct { char name[4]; int32_t code; } names[] = {"ab", 1, "\0" "1", 2, {"wxyz"}};
static const char *const words[] = {"one\0" "2nd", "\x7f" "ELF", "", "\351t\xe9"};
static int32_t take(int32_t *counter) { return (*counter)++; }
static int32_t scan(cursor *state) { state->position += 2; return state->limit; }
static cursor swap(cursor pair) { return (cursor){pair.limit, pair.position}; }
static int8_t truncate_argument(uint16_t value) { return value + 100; }
static int32_t skip(int32_t count, const int32_t values[count++]) { return count + values[0]; }
static uint64_t hash_bytes(const void *data, size_t size) {
    uint64_t sum = 0;
    for (const unsigned char *byte = data; size--;) sum = sum * 257 + *byte++;
    return sum;
}
static uint64_t get_bits(double value) {
    uint64_t bits = 1;
    if (value == value) memcpy(&bits, &value, sizeof bits);
    return bits;
}
"""

INTEGER_CONSTANTS = r"""
    INT64_MIN INT64_MAX UINT64_MAX INT32_MIN LLONG_MIN UINT_MAX 0x80000000 2147483648 -2147483648
    0xffffffff 4294967296 0x8000000000000000 9007199254740993 16777217 0777 0b101 1ul -1u -1ll 255
    65535 -32768 'a' '\0' '\n' '\377' '\x80' '\\' '\'' '"' LOW TOP BOTH sizeof(padded)
    sizeof(1?1:1l)
""".split()  # noqa: SIM905

REAL_CONSTANTS = """
    (double)INT64_MIN (float)INT64_MIN (double)UINT64_MAX (float)UINT64_MAX (float)16777217
    (float)INT32_MIN (float)0x7fffff4000000001 DBL_MAX DBL_MIN FLT_MAX FLT_EPSILON 0x1p-1074
    0x1.8p1f 1e-45f 4.9e-324 .5 5. 1e+2 1.00000005960464477539062500001f -HUGE_VAL NAN (1/3.f)
""".split()  # noqa: SIM905

# The source is encoded as Latin-1, so "\xc3\xa9" is a UTF-8 letter and "\xe9" is invalid UTF-8.
STRING_PIECES = [
    *["a", "ELF", "2nd", "0", "c", " ", "%", "/*", "//", "';{", "static", "__func__"],
    *[r"\x7f", r"\x1b", r"\0", r"\1", r"\377", r"\1234", r"\n\t", r"\"", r"\\", r"\?\a"],
    *["\xe9\xe8\xe0", "\xc3\xa9", "\x85", "\xa0", "\f", "\xe2\x80\xa8"],
]

TEMPLATES = [
    # Literals and constants
    "MIX(sizeof($L)); MIX(strlen($L));",
    "const char text[] = $L; MIX(text[(uint32_t)$I % sizeof text]);",
    "char text[40] = $L; text[$I & 7] ^= 1; MIX(hash_bytes(text, 12));",
    "MIX(strchr($L, (uint8_t)$I | 0xe0) != NULL); MIX(($L)[0]);",
    "MIX(strncmp(words[$I & 3], $L, 3) > 0); MIX(strlen(words[$I & 3]));",
    "MIX(names[(uint32_t)$I % 3].name[$I & 3]); MIX(grid[(uint32_t)$I % 3][$I & 3]);",
    "double real = $C; float single = $C; MIX(get_bits($T ? real : single));",
    "MIX($R <= (double)$C); MIX($I < $C); MIX(get_bits($R * $F));",
    "MIX($C / 7 + $C % 5); MIX($C >> 3); MIX($C < $C); MIX(($K)$C); MIX(get_bits($F + $C));",
    "enum level level = $T ? MIDDLE : TOP; enum flag flag = $I; MIX(level < 0); MIX(flag > -1);",
    # Structs, unions and their bytes
    "padded value; memset(&value, $I, sizeof value); MIX(hash_bytes(&value, sizeof value));",
    "padded one, two; memset(&one, $I, sizeof one); memcpy(&two, &one, sizeof two);"
    " MIX(hash_bytes(&two, sizeof two)); MIX(two.narrow);",
    "padded pair[2] = {{$I, $I}, {.narrow = $I}}; pair[$I & 1] = pair[0];"
    " MIX(pair[1].tag + pair[1].wide + pair[1].narrow);",
    "pun value = {.bits = $I}; value.octets[3] &= 0xbf; MIX(get_bits(value.real));"
    " MIX(value.octets[$I & 3]);",
    "cursor pair = {$I, $I}; pair = swap(pair); pair = (cursor){pair.limit, pair.position + 1};"
    " MIX(pair.position); MIX(($T ? pair : swap(pair)).limit);",
    "uint8_t buffer[9] = {$I, $I, [6] = $I, 3}; memmove(buffer + 1, buffer, $I & 7);"
    " uint32_t word; memcpy(&word, buffer + ($I & 3), 4); MIX(__builtin_bswap32(word));",
    # Scopes
    "MIX(shadowed); int8_t shadowed = $I; { MIX(shadowed); double shadowed = $R;"
    " MIX(shadowed > 1); } MIX(shadowed);",
    "int32_t outer = $I; for (int outer = 0; outer < 2; outer++) { int outer = 5; MIX(outer); }"
    " { int64_t outer = sizeof outer; MIX(outer); } MIX(outer);",
    "typedef $K local; local first = $I; { typedef $K local; MIX((local)first); } MIX((local)-1);",
    "enum { shadowed = LOW + 1 }; MIX(shadowed + $I);",
    "struct link { int8_t value; } node = {$I}; MIX(node.value + sizeof node + head.value);",
    # Operators
    "$K value = $I; MIX(value++); MIX(--value); value >>= $I & 7; value |= $I; MIX(value);",
    "$K value = $I; value /= ($I & 7) + 1; value %= 5u; value <<= 1; MIX(value); MIX(-value);",
    "$K first; $K second; MIX(first = second = $I); MIX((first += 3, second - first));",
    "int16_t value = (int8_t)$I; value *= 1.5; bool flag = $R; MIX(value + flag);",
    "int32_t count = 0; MIX($T && take(&count)); MIX($T || take(&count)); MIX(count);",
    "int32_t count = 0; MIX($T ? count++ : count--); MIX(sizeof(count++)); MIX(count);",
    "int32_t cell[3] = {1, 2, 3}, count = $I & 1; cell[count++] += 4; MIX(count[cell] + *cell);",
    "MIX($T ? -1 : 1u); MIX(($T ? (int8_t)$I : (uint16_t)$I) >> 1); MIX(truncate_argument($I));",
    "int32_t one = $I, two = 2, *chosen = $T ? &one : &two; *chosen += 9; MIX(one - two);",
    "int16_t cell[6] = {0}, *end = cell + 6, *item = &cell[$I & 3]; *item++ = $I; item[-1]++;"
    " MIX(end - item); MIX(item < end - 3); MIX(cell[1]);",
    "double real = $R; if (real > -1 && real < 1.8e19) MIX((uint64_t)real);"
    " if (real > -1 && real < 4e9) MIX((uint32_t)real); if (fabs(real) < 9e18) MIX((int64_t)real);",
    "MIX(get_bits((float)(uint64_t)$I)); MIX(get_bits((uint32_t)$I)); MIX(!$R);",
    "double real = $R; MIX(real == real && signbit(real)); MIX(get_bits(copysign($R, -2)));",
    "uint8_t letter = $I; MIX(!isalpha(letter)); MIX(toupper(letter)); MIX(!isspace(letter));",
    # Control flow and allocation
    "switch (($K)$I) { default: $A case -1: MIX(1); break; case 255: case 'a' - 96: MIX(2); }",
    "for (int pass = 0; pass < 3; pass++) { switch (($I + pass) & 3) { case 0: continue;"
    " case 1: if ($T) break; MIX(pass); case 2: $A } MIX(7); }",
    "int pass = 0; for (;;) { if (++pass > 3 || $T) break; $A } do { if ($T) continue; MIX(pass); }"
    " while (0);",
    "int count = ($I & 3) + 1; int32_t cell[count]; for (int e = 0; e < count; e++) cell[e] = e;"
    " count++; MIX(sizeof cell); MIX(cell[count - 2]);",
]

# The vectorizer may refuse these. If it accepts one, the result must equal the scalar build's.
REFUSABLE_TEMPLATES = [
    "switch ($I & 1) { case 0: if (0) { case 1: MIX(3); } MIX(4); }",
    "int count = $I & 3; switch (count & 1) { case 0: do { MIX(1); case 1: MIX(2); }"
    " while (count-- > 0); }",
    "switch ($I & 3) { int32_t local; case 1: { local = 2; MIX(local); default: MIX(5); } }",
    "int32_t count = $I; MIX(count * 100 + take(&count));",
    "int32_t count = $I & 1, cell[3] = {0}; cell[count] = take(&count) + 1; MIX(cell[1]);",
    "int32_t count = $I; count += take(&count); MIX(count);",
    "cursor state = {$I, 3}, token = {state.position, scan(&state)}; MIX(token.position);",
    "float real = $R; if (real == real) MIX(signbit(real)); MIX(isinf(real)); MIX(isnan(real));",
    "double real = $R; MIX(real == real ? signbit(real) : 0); MIX(fpclassify(real));",
    "MIX(isalpha((uint8_t)$I)); MIX(isxdigit((uint8_t)$I));",
    "MIX(offsetof(padded, narrow) + $I);",
    "link head = {&head, $I}; MIX(head.next->value);",
    "int32_t cell[1] = {$I}; MIX(skip($I & 3 | 1, cell));",
    "MIX('ab' + L'\\xe9' + sizeof L\"ab\" + u8\"\\u00e9\"[1] + $I);",
    "MIX(({ int32_t inner = $I; inner * 2; })); MIX($I ?: 3); MIX(sizeof __func__);",
    "int32_t sum; MIX(__builtin_add_overflow($I, $I, &sum)); MIX(sum);",
    "int exponent = 0; double real = $R; if (isfinite(real)) MIX(get_bits(frexp(real, &exponent)));"
    " MIX(exponent);",
]
