#include <math.h>
#include <stdint.h>

/* Spends its time in libm, so no build of this file is faster than the baseline. */
double nothing_to_gain(int64_t id, int64_t terms) {
    double sum = 0;
    for (int64_t i = 0; i < terms; i++) sum += tgamma(1.5 + 0.001 * (id % 1000 + i));
    return sum;
}
