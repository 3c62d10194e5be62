#include <stdint.h>

/* Goertzel's algorithm: a signal's power at each frequency f, given 2 cos(2 pi f / rate). */
void band_power(const float *samples, int64_t samples_len, const float *coefficients,
                int64_t coefficients_len, float *power) {
    for (int64_t k = 0; k < coefficients_len; k++) {
        float s1 = 0, s2 = 0;
        for (int64_t n = 0; n < samples_len; n++) {
            float s = samples[n] + coefficients[k] * s1 - s2;
            s2 = s1;
            s1 = s;
        }
        power[k] = s1 * s1 + s2 * s2 - coefficients[k] * s1 * s2;
    }
}
