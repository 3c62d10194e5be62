#include <math.h>
#include <stdint.h>

#define MAX_STEPS 512

/* Price of an American put on a Cox-Ross-Rubinstein binomial tree. */
double american_put(double spot, double strike, double years, double volatility, double rate,
                    int32_t steps) {
    double dt = years / steps;
    double up = exp(volatility * sqrt(dt));
    double down = 1 / up;
    double discount = exp(-rate * dt);
    double p = (1 / discount - down) / (up - down);

    double price[MAX_STEPS + 1], value[MAX_STEPS + 1];
    price[0] = spot * pow(down, steps);
    for (int i = 1; i <= steps; i++) price[i] = price[i - 1] * up * up;
    for (int i = 0; i <= steps; i++) value[i] = strike > price[i] ? strike - price[i] : 0;

    for (int step = steps - 1; step >= 0; step--) {
        for (int i = 0; i <= step; i++) {
            price[i] *= up;
            double hold = discount * (p * value[i + 1] + (1 - p) * value[i]);
            double exercise = strike - price[i];
            value[i] = hold > exercise ? hold : exercise;
        }
    }
    return value[0];
}
