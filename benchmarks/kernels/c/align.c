#include <stdint.h>

#define MAX_REFERENCE 512

static int max(int a, int b) { return a > b ? a : b; }

/* Smith-Waterman: the score of the best local alignment of a DNA read with the reference. */
int32_t align(const char *read, int64_t read_len, const char *reference, int64_t reference_len,
              int32_t match, int32_t mismatch, int32_t gap) {
    int previous[MAX_REFERENCE + 1] = {0};
    int current[MAX_REFERENCE + 1] = {0};
    int best = 0;
    for (int64_t i = 1; i <= read_len; i++) {
        for (int64_t j = 1; j <= reference_len; j++) {
            int score = previous[j - 1] + (read[i - 1] == reference[j - 1] ? match : mismatch);
            score = max(score, previous[j] + gap);
            score = max(score, current[j - 1] + gap);
            current[j] = max(score, 0);
            best = max(best, current[j]);
        }
        for (int64_t j = 1; j <= reference_len; j++) previous[j] = current[j];
    }
    return best;
}
