/* The functions of libm that entries call. <math.h> would be slower to compile.

   Compile callers with -fno-builtin: a compiler may otherwise evaluate a call itself, or merge sin
   and cos into sincos, and either can change the last bit. */
#ifndef IODC_PYTHON_LIBM_H
#define IODC_PYTHON_LIBM_H
#include <iodc_python.h>

double sin(double), cos(double), tan(double), asin(double), acos(double), atan(double);
double sinh(double), cosh(double), tanh(double), asinh(double), acosh(double), atanh(double);
double exp(double), exp2(double), expm1(double), cbrt(double), erf(double), erfc(double);
double log(double), log2(double), log10(double), log1p(double);
double atan2(double, double), fmod(double, double), remainder(double, double);
double nextafter(double, double), fmax(double, double), fmin(double, double);

/* Returns `result`. Raises OverflowError if it is infinite and `argument` is finite. */
double py_check_overflow(py_context *cx, double argument, double result);
/* Returns `logarithm` of a number, which may be an int beyond the range of a float. */
double py_log_number(py_context *cx, py_value x, double (*logarithm)(double));
#endif
