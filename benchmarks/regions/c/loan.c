/* Values a loan: the borrower's option to repay early, and the yield of its payments. */
#include <stdint.h>

double american_put(double spot, double strike, double years, double volatility, double rate,
                    int32_t steps);
double irr(const double *flows, int64_t flows_len, double guess, int32_t max_iterations);

double loan(double spot, double strike, double years, double volatility, const double *flows,
            int64_t flows_len, double rate, int32_t steps, double guess, int32_t max_iterations,
            double *worth) {
    *worth = american_put(spot, strike, years, volatility, rate, steps);
    return irr(flows, flows_len, guess, max_iterations);
}
