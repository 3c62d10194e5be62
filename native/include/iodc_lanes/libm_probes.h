/* Tells whether the C library has the implementations that frontend/c/math_model.py reproduces. */
#ifndef IODC_LIBM_PROBES_H
#define IODC_LIBM_PROBES_H

__attribute__((__cold__, __noinline__)) static int iodc_probe_hypot(void) {
    /* Each result is misrounded, so another algorithm or a build with FMA gives other ones. */
    static const volatile double cases_[][3] = {
        {0.5, 0.3, 0x1.2a8b73e294fb4p-1},     {7.3, 1.4, 0x1.dbb6d5ce3a42ep+2},
        {15.5, 3.1, 0x1.f9d29ecf5ca57p+3},    {28.3, 5.6, 0x1.cd947409563e3p+4},
        {170.9, 34.1, 0x1.5c89a22a0bc0dp+7},  {184.5, 36.9, 0x1.784ec18075f4fp+7},
        {217.7, 43.5, 0x1.bc01c69d94893p+7},  {242.3, 48.4, 0x1.ee2c674e70636p+7},
    };
    for (unsigned i_ = 0; i_ < sizeof cases_ / sizeof *cases_; i_++)
        if (__builtin_hypot(cases_[i_][0], cases_[i_][1]) != cases_[i_][2]) return 0;
    return 1;
}

/* C specifies three bits of the quotient. glibc keeps three, and rounds up afterward. */
__attribute__((__cold__, __noinline__)) static int iodc_probe_remquo(void) {
    static const volatile double dividends_[] = {15.75, -17.25};
    int quotients_[2];
    for (int i_ = 0; i_ < 2; i_++) __builtin_remquo(dividends_[i_], 1, quotients_ + i_);
    return quotients_[0] == 8 && quotients_[1] == -1;
}

/* Threads that race on `state_` store the same value. */
#define IODC_DEFINE_PROBE(name)                                                            \
    static inline _Bool iodc_scalar_has_modeled_##name(void) {                             \
        static int state_;                                                                 \
        if (!__atomic_load_n(&state_, __ATOMIC_RELAXED))                                   \
            __atomic_store_n(&state_, iodc_probe_##name() ? 1 : -1, __ATOMIC_RELAXED);     \
        return __atomic_load_n(&state_, __ATOMIC_RELAXED) > 0;                             \
    }
IODC_DEFINE_PROBE(hypot)
IODC_DEFINE_PROBE(remquo)
#endif
