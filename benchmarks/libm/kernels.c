#include <math.h>
#include <stdint.h>

/* The great-circle distance in km, for coordinates in degrees. */
double compute_haversine(double lat1, double lon1, double lat2, double lon2) {
    const double radian = M_PI / 180;
    double s = sin((lat2 - lat1) * radian / 2), t = sin((lon2 - lon1) * radian / 2);
    return 2 * 6371.0 * asin(sqrt(s * s + cos(lat1 * radian) * cos(lat2 * radian) * t * t));
}

/* Abramowitz and Stegun, formula 26.2.17. */
static double compute_normal_cdf(double x) {
    double k = 1 / (1 + 0.2316419 * fabs(x));
    double series = k * (0.319381530 + k * (-0.356563782 + k * (1.781477937 +
                    k * (-1.821255978 + k * 1.330274429))));
    double tail = 0.3989422804014327 * exp(-0.5 * x * x) * series;
    return x < 0 ? tail : 1 - tail;
}

/* The Black-Scholes price of a European call. */
double price_call(double spot, double strike, double years, double volatility) {
    double rate = 0.03, spread = volatility * sqrt(years);
    double d1 = (log(spot / strike) + (rate + volatility * volatility / 2) * years) / spread;
    return spot * compute_normal_cdf(d1) -
           strike * exp(-rate * years) * compute_normal_cdf(d1 - spread);
}

/* A perceptron with one hidden layer. Each unit has five weights: four inputs and the output. */
#define DEFINE_PERCEPTRON(name, real, activate)                                        \
    real name(real a, real b, real c, real d, const real *weights, int64_t weights_len) { \
        real total = 0;                                                                \
        for (const real *w = weights; w < weights + weights_len; w += 5)               \
            total += w[4] * activate(w[0] * a + w[1] * b + w[2] * c + w[3] * d);       \
        return total;                                                                  \
    }
DEFINE_PERCEPTRON(score_perceptron, double, tanh)
DEFINE_PERCEPTRON(score_float_perceptron, float, tanhf)
