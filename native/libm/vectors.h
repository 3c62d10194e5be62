/* One register of numbers, and the operations that C's operators lack. */
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))
#define VECTOR(type, size) type __attribute__((vector_size(size)))
#define AVX_INTRINSIC(name) _mm256_##name
#if REGISTER_BYTES == 64
#define INTRINSIC(name) _mm512_##name
#else
#define INTRINSIC AVX_INTRINSIC
#endif

enum { WIDTH = REGISTER_BYTES / sizeof(double) };
typedef VECTOR(double, REGISTER_BYTES) f64v;
typedef VECTOR(int64_t, REGISTER_BYTES) i64v;
typedef VECTOR(uint64_t, REGISTER_BYTES) u64v;
typedef VECTOR(float, REGISTER_BYTES / 2) f32v; /* as many elements as f64v */
typedef VECTOR(float, 32) f32x8;
typedef VECTOR(int32_t, 32) i32x8;

#define DEFINE_OPERATIONS(real, integer, intrinsic, suffix)                                       \
    INLINE real fma_##real(real a, real b, real c) { return intrinsic(fmadd_##suffix)(a, b, c); } \
    INLINE real min_##real(real a, real b) { return intrinsic(min_##suffix)(a, b); }              \
    INLINE real xor_##real(real a, real b) { return (real)((integer)a ^ (integer)b); }            \
    INLINE real abs_##real(real a) { return (real)((integer)a & ~(integer)(-(real){0})); }        \
    INLINE real select_##real(integer mask, real a, real b) {                                     \
        return (real)((mask & (integer)a) | (~mask & (integer)b));                                \
    }
DEFINE_OPERATIONS(f64v, i64v, INTRINSIC, pd)
DEFINE_OPERATIONS(f32x8, i32x8, AVX_INTRINSIC, ps)

/* In these, `a` is an f64v or an f32x8, and `b` and `c` may be scalars. */
#define OVERLOAD(name, a) _Generic(a, f64v: name##_f64v, f32x8: name##_f32x8)
#define SPLAT_LIKE(a, b) ((b) - _Generic(a, f64v: (f64v){0}, f32x8: (f32x8){0}))
#define FMA(a, b, c) OVERLOAD(fma, a)(a, SPLAT_LIKE(a, b), SPLAT_LIKE(a, c))
#define MIN(a, b) OVERLOAD(min, a)(SPLAT_LIKE(a, b), a) /* a NaN in `a` is returned */
#define ABS(a) OVERLOAD(abs, a)(a)
#define XOR(a, b) OVERLOAD(xor, a)(a, b)
#define SIGN_BIT(a) XOR(a, ABS(a))
#define SELECT(mask, a, b) OVERLOAD(select, a)(mask, a, SPLAT_LIKE(a, b))
#define SPLAT(x) ((x) - (f64v){0})

/* Evaluates a polynomial by Horner's rule in x^2, which halves the latency.
   `coefficients` is an array, constant term first. */
#define EVALUATE_POLYNOMIAL(x, coefficients)                                                 \
    ({                                                                                       \
        enum { count = sizeof coefficients / sizeof *coefficients };                         \
        __auto_type total = SPLAT_LIKE(x, coefficients[count - 1]);                          \
        if (count % 2 == 0) total = FMA(total, x, coefficients[count - 2]);                  \
        _Pragma("GCC unroll 8") for (int power = (count - 3) & ~1; power >= 0; power -= 2)   \
            total = FMA(total, x * x, FMA(x, coefficients[power + 1], coefficients[power])); \
        total;                                                                               \
    })

/* Adding this rounds a double to an integer, which is then in the low bits of the sum. */
#define ROUNDING_SHIFT 0x1.8p52

/* An unevaluated sum. */
typedef struct {
    f64v high, low;
} f64_pair;

/* Returns the rounded sum and its exact error. `a` must be 0 or at least as large as `b`. */
INLINE f64_pair add_exactly(f64v a, f64v b) {
    f64v sum = a + b;
    return (f64_pair){sum, a - sum + b};
}

/* Returns a * b + c rounded, and its rounding error. `c` minus the result must be exact. */
INLINE f64_pair fma_with_error(f64v a, f64v b, f64v c) {
    f64v sum = FMA(a, b, c);
    return (f64_pair){sum, FMA(a, b, c - sum)};
}

/* A row of a table for each element. */
typedef struct {
    const double *rows[WIDTH];
} table_rows;

/* Finds the rows (bits >> shift) & mask. The barrier makes the integer units compute these from
   memory, since the vector units are the bottleneck. */
INLINE table_rows find_rows(const double *table, int row_size, u64v bits, int shift, int mask) {
    __asm__("" : "+m"(bits));
    table_rows found;
    _Pragma("GCC unroll 8") for (int lane = 0; lane < WIDTH; lane++)
        found.rows[lane] = table + (((uint64_t *)&bits)[lane] >> shift & mask) * row_size;
    return found;
}

/* Loads `column` and the next of each row. A gather is several times slower on AMD
   CPUs, and on Intel CPUs whose microcode mitigates Downfall. */
INLINE f64_pair load_pairs(table_rows found, int column) {
#define LOAD_PAIR(lane) _mm_load_pd(found.rows[lane] + column)
#define LOAD_TWO_PAIRS(lane) \
    _mm256_insertf128_pd(_mm256_castpd128_pd256(LOAD_PAIR(lane)), LOAD_PAIR(lane + 2), 1)
#if REGISTER_BYTES == 64
#define LOAD_ALTERNATE_PAIRS(lane) \
    _mm512_insertf64x4(_mm512_castpd256_pd512(LOAD_TWO_PAIRS(lane)), LOAD_TWO_PAIRS(lane + 4), 1)
#else
#define LOAD_ALTERNATE_PAIRS LOAD_TWO_PAIRS
#endif
    f64v even = LOAD_ALTERNATE_PAIRS(0), odd = LOAD_ALTERNATE_PAIRS(1);
    return (f64_pair){INTRINSIC(unpacklo_pd)(even, odd), INTRINSIC(unpackhi_pd)(even, odd)};
}

/* These convert the result of a comparison to one bit per element. */
INLINE unsigned get_bits_f32x8(i32x8 mask) { return _mm256_movemask_ps((f32x8)mask); }
#if REGISTER_BYTES == 64
INLINE unsigned get_bits_f64v(i64v mask) { return _mm512_movepi64_mask((__m512i)mask); }
INLINE unsigned compare_floats(f32v a, f32v b) { return get_bits_f32x8(a == b); }
#else
INLINE unsigned get_bits_f64v(i64v mask) { return _mm256_movemask_pd((f64v)mask); }
INLINE unsigned compare_floats(f32v a, f32v b) { return _mm_movemask_ps((f32v)(a == b)); }
#endif
