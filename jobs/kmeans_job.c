#include <iodc.h>

#include "kmeans.c"

/* lloyd_step, for points whose length nobody has checked. */
void kmeans_step(const float *x, int64_t x_len, const float *centres, int64_t centres_len,
                 int64_t k, double *sums, int64_t *counts) {
    if (x_len * k != centres_len) iodc_fail("the point and the centres differ in length");
    lloyd_step(x, x_len, centres, k, sums, counts);
}

/* nearest, likewise. */
int32_t kmeans_cluster(const float *x, int64_t x_len, const float *centres, int64_t centres_len,
                       int64_t k) {
    if (x_len * k != centres_len) iodc_fail("the point and the centres differ in length");
    return nearest(x, x_len, centres, k);
}
