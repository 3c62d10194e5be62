/* Calls the function `name` of native/libm/ on vectors of type `t`, for the lanes in `bits`.

   The arguments are local to the expression, so that all calls share their stack slots. */
#define IODC_CALL_LIBM(t, name, bits, ...)                     \
    ({                                                         \
        extern void name(void *, uint64_t, int, const void *); \
        t arguments_[] = {__VA_ARGS__}, results_;              \
        name(&results_, bits, IODC_LANES, arguments_);         \
        results_;                                              \
    })
