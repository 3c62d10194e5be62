#include <iodc.h>

#include "knn.c"

/* knn, for points whose length nobody has checked. knn.py checks the labels, once. */
int32_t knn_label(const float *x, int64_t x_len, const float *examples, int64_t examples_len,
                  const int32_t *labels, int64_t labels_len, int32_t k) {
    if (k < 1 || k > MAX_K) iodc_fail("k is not from 1 to 32");
    if (x_len * labels_len != examples_len) iodc_fail("the point and the examples differ in length");
    return knn(x, x_len, examples, labels, labels_len, k);
}
