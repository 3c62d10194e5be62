/* Compares a function of native/libm/ with the C library's, bit for bit.

   Usage: libm_check FUNCTION DISTRIBUTION COUNT. DISTRIBUTION is a number, "mixed", or
   "exhaustive" for consecutive floats. It prints the numbers of mismatches and of scalar calls.
   Link it with -Wl,--wrap=NAME for each function, which counts those calls. */
#include <errno.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LANES = 64, DISTRIBUTION_COUNT = 14, MIXED = -1, EXHAUSTIVE = -2 };
static uint64_t random_state, scalar_call_count, mismatch_count;

static uint64_t draw_bits(void) { /* SplitMix64 */
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static double convert_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double draw_uniform(double limit) { return (int64_t)draw_bits() * 0x1p-63 * limit; }

/* Returns a number of either sign, with a uniformly distributed exponent. */
static double draw_scaled(int min_exponent, int max_exponent) {
    uint64_t exponent = 1023 + min_exponent + (uint32_t)draw_bits() % (max_exponent - min_exponent);
    return convert_bits((draw_bits() & 0x800fffffffffffff) | exponent << 52);
}

static double draw_argument(int distribution) {
    static const double special_values[] = {
        0, 0.5, 1, 2, 3, 22, 0.125, 0.126, 0.0625, 0x1p-6, 0x1p-7, 0x1p-26, 0x1p-55, 0x1p26, 0x1p51,
        0x1p53, 708, 709.782712893384, 745.13, 1021, 1024, 0x1p-1074, 0x1p-1022, 0x1p-149, 0x1p-126,
        0x1p400, 0x1p-400, 0x1.fffffffffffffp1023, INFINITY, NAN,
    };
    switch (distribution) {
    case 0: return (draw_uniform(1) + 1) / 2;
    case 1: return draw_uniform(1);
    case 2: return draw_uniform(4);
    case 3: return draw_uniform(30);
    case 4: return draw_uniform(1100);
    case 5: return draw_scaled(-9, 0);
    case 6: return draw_scaled(-60, -6);
    case 7: return draw_scaled(-30, 30);
    case 8: return (draw_bits() % 4 ? 1 : -1) + draw_scaled(-54, -2);
    case 9: return convert_bits(draw_bits());
    case 10: return (int)draw_uniform(40) / 2.0;
    case 11: return rint(draw_scaled(-1, 26)) * M_PI_2 + draw_scaled(-60, -2);
    case 12: /* the boundaries of table intervals */
        return (int)draw_uniform(600) * (draw_bits() % 2 ? M_LN2 / 4 : 1. / 512) +
               draw_scaled(-60, -12);
    default: {
        double value = special_values[draw_bits() % (sizeof special_values / sizeof(double))];
        if (draw_bits() % 2) value = nextafter(value, draw_bits() % 2 ? 0 : INFINITY);
        return draw_bits() % 2 ? value : -value;
    }
    }
}

static void fill_arguments(double *values, int distribution) {
    int is_uniform = distribution >= 0 || draw_bits() % 8;
    if (distribution < 0) distribution = draw_bits() % DISTRIBUTION_COUNT;
    for (int lane = 0; lane < MAX_LANES; lane++)
        values[lane] = draw_argument(is_uniform ? distribution : draw_bits() % DISTRIBUTION_COUNT);
}

#define LIST_1(x, y) x
#define LIST_2(x, y) x, y

/* Defines check_NAME, which checks 64 inputs from the index `start`. It then checks some again,
   with fewer lanes and a random execution mask. `errno` must end as after scalar calls. */
#define DEFINE_CHECK(name, arity, type)                                                       \
    type __real_##name(LIST_##arity(type, type));                                             \
    void iodc_libm_##name(type *, uint64_t, int, const type *);                               \
    type __wrap_##name(LIST_##arity(type x, type y)) {                                        \
        scalar_call_count++;                                                                  \
        return __real_##name(LIST_##arity(x, y));                                             \
    }                                                                                         \
    static void compare_##name(const type *x, const type *y, uint64_t mask, int lane_count) { \
        type results[MAX_LANES], arguments[2 * MAX_LANES];                                    \
        __builtin_memcpy(arguments, x, MAX_LANES * sizeof *x);                                \
        __builtin_memcpy(arguments + lane_count, y, MAX_LANES * sizeof *y);                   \
        errno = 0;                                                                            \
        iodc_libm_##name(results, mask, lane_count, arguments);                               \
        int actual_errno = errno;                                                             \
        errno = 0;                                                                            \
        for (; mask; mask &= mask - 1) {                                                      \
            int lane = __builtin_ctzll(mask);                                                 \
            type expected = __real_##name(LIST_##arity(x[lane], y[lane]));                    \
            if (__builtin_memcmp(&expected, results + lane, sizeof expected) &&               \
                mismatch_count++ < 5)                                                         \
                fprintf(stderr, #name "(%a, %a): expected %a, got %a\n", x[lane], y[lane],    \
                        expected, results[lane]);                                             \
        }                                                                                     \
        mismatch_count += errno != actual_errno;                                              \
    }                                                                                         \
    static void check_##name(int distribution, uint32_t start) {                              \
        double wide_x[MAX_LANES], wide_y[MAX_LANES];                                          \
        type x[MAX_LANES], y[MAX_LANES] = {0};                                                \
        if (distribution != EXHAUSTIVE) fill_arguments(wide_x, distribution);                 \
        if (arity == 2) fill_arguments(wide_y, distribution);                                 \
        for (uint32_t lane = 0; lane < MAX_LANES; lane++) {                                   \
            uint32_t bits = start + lane;                                                     \
            if (distribution == EXHAUSTIVE) __builtin_memcpy(x + lane, &bits, 4);             \
            else x[lane] = wide_x[lane];                                                      \
            if (arity == 2) y[lane] = wide_y[lane];                                           \
        }                                                                                     \
        compare_##name(x, y, ~0ull, MAX_LANES);                                               \
        if (distribution != MIXED || draw_bits() % 8) return;                                 \
        int lane_count = 8 << draw_bits() % 4;                                                \
        compare_##name(x, y, (draw_bits() & draw_bits()) >> (64 - lane_count), lane_count);   \
    }
FUNCTIONS(DEFINE_CHECK) /* defined on the command line */

int main(int argument_count, char **arguments) {
    if (argument_count != 4) return 2;
    int distribution = !strcmp(arguments[2], "mixed")        ? MIXED
                       : !strcmp(arguments[2], "exhaustive") ? EXHAUSTIVE
                                                             : atoi(arguments[2]);
    uint64_t input_count = strtoull(arguments[3], NULL, 10);
#define RUN_CHECK(name, arity, type)                                      \
    if (!strcmp(arguments[1], #name))                                     \
        for (uint64_t start = 0; start < input_count; start += MAX_LANES) \
            check_##name(distribution, start);
    FUNCTIONS(RUN_CHECK)
    printf("%lu %lu\n", mismatch_count, scalar_call_count);
}
