/* Scores a sensor frame by its spectrum's k-NN label plus its DTW distance from a pattern. */
#include <stdint.h>

void band_power(const float *samples, int64_t samples_len, const float *coefficients,
                int64_t coefficients_len, float *power);
int32_t knn(const float *x, int64_t x_len, const float *examples, const int32_t *labels,
            int64_t labels_len, int32_t k);
float dtw(const float *series, int64_t series_len, const float *pattern, int64_t pattern_len);

float sensor(const float *samples, int64_t samples_len, const float *series, int64_t series_len,
             const float *coefficients, const float *examples, const int32_t *labels,
             int64_t labels_len, int32_t k, const float *pattern, int64_t pattern_len) {
    float power[16] = {0};
    band_power(samples, samples_len, coefficients, 16, power);
    for (int i = 0; i < 16; i++) power[i] /= power[i] + samples_len;
    return knn(power, 16, examples, labels, labels_len, k) +
           dtw(series, series_len, pattern, pattern_len);
}
