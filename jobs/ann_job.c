#include <iodc.h>

#include "ann.c"

/* backpropagate, for examples whose lengths nobody has checked. It counts them too. */
void ann_step(const float *x, int64_t x_len, const float *target, int64_t target_len,
              const float *weights, int64_t inputs, int64_t hidden, int64_t outputs,
              float *gradient, int64_t *examples) {
    if (hidden > MAX_UNITS || outputs > MAX_UNITS) iodc_fail("a layer has more than 256 units");
    if (x_len != inputs) iodc_fail("features differs in length from the first row's");
    if (target_len != outputs) iodc_fail("targets differs in length from the first row's");
    backpropagate(x, x_len, target, target_len, weights, hidden, gradient);
    *examples += 1;
}
