/* Wraps the calls with which a kernel prints or exits, for the linker's --wrap option, so that a row
   prints once however often it runs. model/diagnostics.py lists them, and describes the modes. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "diagnostics.h"

static __thread int mode; /* IODC_PRINT while the library's constructors run */

__attribute__((visibility("default"))) void iodc_set_diagnostic_mode(int new_mode) {
    mode = new_mode;
}

#pragma GCC visibility push(hidden)

static int should_print(void) {
    if (mode == IODC_TRAP) __builtin_trap();
    return mode == IODC_PRINT;
}

#define DECLARE_REAL(type, name, parameters) \
    __attribute__((visibility("default"))) type __real_##name parameters

/* A muted call returns what a successful one would. */
#define WRAP(type, name, parameters, arguments, muted_result)           \
    DECLARE_REAL(type, name, parameters);                               \
    type __wrap_##name parameters {                                     \
        return should_print() ? __real_##name arguments : muted_result; \
    }

WRAP(int, vfprintf, (FILE *stream, const char *format, va_list values), (stream, format, values),
     vsnprintf(NULL, 0, format, values))
WRAP(int, puts, (const char *text), (text), snprintf(NULL, 0, "%s\n", text))
WRAP(int, fputs, (const char *text, FILE *stream), (text, stream), 1)
WRAP(int, putc, (int byte, FILE *stream), (byte, stream), (unsigned char)byte)
WRAP(int, fputc, (int byte, FILE *stream), (byte, stream), (unsigned char)byte)
WRAP(int, putchar, (int byte), (byte), (unsigned char)byte)
WRAP(size_t, fwrite, (const void *items, size_t size, size_t count, FILE *stream),
     (items, size, count, stream), size ? count : 0)
WRAP(int, fflush, (FILE *stream), (stream), 0)

DECLARE_REAL(void, perror, (const char *));
void __wrap_perror(const char *prefix) {
    if (should_print()) __real_perror(prefix);
}

/* In these two, the variable arguments are the parameters of `name` up to `format`. */
#define WRAP_FORMATTED(name, stream, ...)                     \
    int __wrap_##name(__VA_ARGS__, ...) {                     \
        va_list values;                                       \
        va_start(values, format);                             \
        int length = __wrap_vfprintf(stream, format, values); \
        va_end(values);                                       \
        return length;                                        \
    }
#define WRAP_VA_LIST(name, stream, ...)                 \
    int __wrap_##name(__VA_ARGS__, va_list values) {    \
        return __wrap_vfprintf(stream, format, values); \
    }

WRAP_FORMATTED(printf, stdout, const char *format)
WRAP_FORMATTED(fprintf, stream, FILE *stream, const char *format)
WRAP_FORMATTED(__printf_chk, stdout, int level, const char *format)
WRAP_FORMATTED(__fprintf_chk, stream, FILE *stream, int level, const char *format)
WRAP_VA_LIST(vprintf, stdout, const char *format)
WRAP_VA_LIST(__vprintf_chk, stdout, int level, const char *format)
WRAP_VA_LIST(__vfprintf_chk, stream, FILE *stream, int level, const char *format)

/* These cannot return, so a muted call aborts, which the guard reports as a fault. */
#define WRAP_NORETURN(name, parameters, arguments)   \
    DECLARE_REAL(void, name, parameters);            \
    void __wrap_##name parameters {                  \
        if (should_print()) __real_##name arguments; \
        abort();                                     \
    }

WRAP_NORETURN(exit, (int status), (status))
WRAP_NORETURN(_exit, (int status), (status))
WRAP_NORETURN(_Exit, (int status), (status))
WRAP_NORETURN(__assert_fail,
              (const char *condition, const char *file, unsigned line, const char *function),
              (condition, file, line, function))
