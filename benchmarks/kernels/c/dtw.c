#include <math.h>
#include <stdint.h>

#define MAX_PATTERN 256

/* Dynamic time warping distance between a series and a pattern. */
float dtw(const float *series, int64_t series_len, const float *pattern, int64_t pattern_len) {
    float cost[2][MAX_PATTERN + 1];
    cost[0][0] = 0;
    for (int64_t j = 1; j <= pattern_len; j++) cost[0][j] = INFINITY;
    for (int64_t i = 1; i <= series_len; i++) {
        float *row = cost[i % 2];
        const float *above = cost[(i - 1) % 2];
        row[0] = INFINITY;
        for (int64_t j = 1; j <= pattern_len; j++) {
            float best = above[j - 1];
            if (above[j] < best) best = above[j];
            if (row[j - 1] < best) best = row[j - 1];
            row[j] = fabsf(series[i - 1] - pattern[j - 1]) + best;
        }
    }
    return cost[series_len % 2][pattern_len];
}
