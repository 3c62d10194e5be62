/* Wraps the C library's <math.h> for kernels.

   Builds disable constant folding of inexact functions, since compilers fold them differently.
   Squares, fmin and fmax are too common to leave as calls, so every build inlines these. */
#include_next <math.h>

#if !defined(IODC_MATH_H) && !defined(__cplusplus)
#define IODC_MATH_H

static inline double iodc_square(double x) { return x * x; }
static inline float iodc_squaref(float x) { return x * x; }

/* Tests the argument's text, since what a compiler can prove constant differs between builds. */
#define IODC_IS_TWO(y) (sizeof #y <= sizeof "2.0f" && #y[0] == '2' && (y) == 2)
#define pow(x, y) (IODC_IS_TWO(y) ? iodc_square(x) : pow(x, y))
#define powf(x, y) (IODC_IS_TWO(y) ? iodc_squaref(x) : powf(x, y))

/* C leaves fmax(0, -0) unspecified. These return `y` there, as glibc does on x86-64. */
static inline double iodc_fmax(double x, double y) { return (x > y) | (y != y) ? x : y; }
static inline double iodc_fmin(double x, double y) { return (x < y) | (y != y) ? x : y; }
static inline float iodc_fmaxf(float x, float y) { return (x > y) | (y != y) ? x : y; }
static inline float iodc_fminf(float x, float y) { return (x < y) | (y != y) ? x : y; }
#define fmax(x, y) iodc_fmax(x, y)
#define fmin(x, y) iodc_fmin(x, y)
#define fmaxf(x, y) iodc_fmaxf(x, y)
#define fminf(x, y) iodc_fminf(x, y)
#endif
