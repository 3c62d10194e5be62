/* Vector math functions whose results are bit-identical to the C library's. See docs/libm.md.

   toolchain/vector_libm.py compiles this once for each host. It defines REGISTER_BYTES, which is 0
   without AVX2 and FMA, and GLIBC_VERSION, which is 0 for another C library. */
#include <math.h>
#include <stdint.h>

#if REGISTER_BYTES
#include "libm_tables.h" /* from toolchain/libm_tables.py */
#include "vectors.h"

#include "rounding.h"

#include "exp_log.h"
#include "trigonometry.h"

#define real f64v
#define integer i64v
#define scalar double
#define NAME(name) name
#define FRACTION_BITS 52
#include "tanh.h"

#if GLIBC_VERSION >= 241
typedef f32v tanhf_vector;
#else
typedef f32x8 tanhf_vector;
#define real f32x8
#define integer i32x8
#define scalar float
#define NAME(name) name##f
#define FRACTION_BITS 23
#include "tanh.h"
#endif

#include "correctly_rounded.h"

#define LOAD(vector, address) \
    ({ vector loaded; __builtin_memcpy(&loaded, address, sizeof loaded); loaded; })

/* Fills `results`, and removes the lanes that are certain from `pending`. */
#define TRY_VECTORS(name, vector, ...)                                                  \
    for (int lane = 0; lane < lane_count; lane += sizeof(vector) / sizeof *arguments) { \
        vector result;                                                                  \
        pending &= ~((uint64_t)try_##name(&result, __VA_ARGS__) << lane);               \
        __builtin_memcpy(results + lane, &result, sizeof result);                       \
    }
#else
#define TRY_VECTORS(...)
#endif

#define VECTOR_ARGUMENTS_1(vector) LOAD(vector, arguments + lane)
#define VECTOR_ARGUMENTS_2(vector) \
    VECTOR_ARGUMENTS_1(vector), LOAD(vector, arguments + lane_count + lane)
#define SCALAR_ARGUMENTS_1 arguments[lane]
#define SCALAR_ARGUMENTS_2 arguments[lane], arguments[lane_count + lane]

/* The newest glibc whose source the margins were checked against. */
#define MAX_GLIBC_VERSION 243
#define HAS_VECTORS(min_version) \
    (REGISTER_BYTES && GLIBC_VERSION >= min_version && GLIBC_VERSION <= MAX_GLIBC_VERSION)

/* Defines iodc_libm_NAME, which computes the lanes whose bits are set in `pending`. The other
   results are arbitrary. `arguments` has `lane_count` elements, a multiple of 8, for each
   parameter. It uses vectors from glibc `min_version` on, if over an eighth of the lanes are
   pending. */
#define DEFINE_FUNCTION(name, arity, type, vector, min_version)                           \
    void iodc_libm_##name(type *restrict results, uint64_t pending, int lane_count,       \
                          const type *restrict arguments) {                               \
        if (HAS_VECTORS(min_version) && __builtin_popcountll(pending) * 8 > lane_count) { \
            TRY_VECTORS(name, vector, VECTOR_ARGUMENTS_##arity(vector))                   \
        } else {                                                                          \
            for (int lane = 0; lane < lane_count; lane += 8)                              \
                __builtin_memset(results + lane, 0, 8 * sizeof *results);                 \
        }                                                                                 \
        for (; pending; pending &= pending - 1) {                                         \
            int lane = __builtin_ctzll(pending);                                          \
            results[lane] = name(SCALAR_ARGUMENTS_##arity);                               \
        }                                                                                 \
    }

DEFINE_FUNCTION(exp, 1, double, f64v, 229)
DEFINE_FUNCTION(exp2, 1, double, f64v, 229)
DEFINE_FUNCTION(log, 1, double, f64v, 229)
DEFINE_FUNCTION(log2, 1, double, f64v, 229)
DEFINE_FUNCTION(pow, 2, double, f64v, 229)
DEFINE_FUNCTION(sin, 1, double, f64v, 231)
DEFINE_FUNCTION(cos, 1, double, f64v, 231)
DEFINE_FUNCTION(asin, 1, double, f64v, 231)
DEFINE_FUNCTION(acos, 1, double, f64v, 231)
DEFINE_FUNCTION(atan, 1, double, f64v, 231)
DEFINE_FUNCTION(atan2, 2, double, f64v, 231)
DEFINE_FUNCTION(tanh, 1, double, f64v, 231)
DEFINE_FUNCTION(expf, 1, float, f32v, 228)
DEFINE_FUNCTION(exp2f, 1, float, f32v, 228)
DEFINE_FUNCTION(logf, 1, float, f32v, 228)
DEFINE_FUNCTION(powf, 2, float, f32v, 228)
DEFINE_FUNCTION(sinf, 1, float, f32v, 231)
DEFINE_FUNCTION(cosf, 1, float, f32v, 231)
DEFINE_FUNCTION(asinf, 1, float, f32v, 241)
DEFINE_FUNCTION(acosf, 1, float, f32v, 241)
DEFINE_FUNCTION(atanf, 1, float, f32v, 241)
DEFINE_FUNCTION(atan2f, 2, float, f32v, 241)
DEFINE_FUNCTION(tanhf, 1, float, tanhf_vector, 231)
