#include <math.h>
#include <stdint.h>

/* Internal rate of return of a loan's cash flows by Newton's method, or NaN if none is found. */
double irr(const double *flows, int64_t flows_len, double guess, int32_t max_iterations) {
    double rate = guess;
    for (int iteration = 0; iteration < max_iterations; iteration++) {
        double npv = 0, slope = 0, discount = 1;
        for (int64_t t = 0; t < flows_len; t++) {
            npv += flows[t] * discount;
            discount /= 1 + rate;
            slope -= t * flows[t] * discount;
        }
        double step = npv / slope;
        rate -= step;
        if (fabs(step) < 1e-10) return rate;
    }
    return NAN;
}
