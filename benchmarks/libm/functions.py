"""The Python forms of the kernels."""

import math
import random

_RNG = random.Random(0)
WEIGHTS = [[_RNG.gauss(0, 0.7) for _ in range(5)] for _ in range(32)]


def compute_haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = (
        math.radians(lat1),
        math.radians(lon1),
        math.radians(lat2),
        math.radians(lon2),
    )
    a = math.sin((lat2 - lat1) / 2) ** 2
    a += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * math.asin(math.sqrt(a))


def _compute_normal_cdf(x):
    k = 1 / (1 + 0.2316419 * abs(x))
    series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
    series = k * (0.319381530 + k * (-0.356563782 + k * series))
    tail = 0.3989422804014327 * math.exp(-0.5 * x * x) * series
    return tail if x < 0 else 1 - tail


def price_call(spot, strike, years, volatility):
    rate, spread = 0.03, volatility * math.sqrt(years)
    d1 = (math.log(spot / strike) + (rate + volatility * volatility / 2) * years) / spread
    discounted_strike = strike * math.exp(-rate * years)
    return spot * _compute_normal_cdf(d1) - discounted_strike * _compute_normal_cdf(d1 - spread)


def score_perceptron(a, b, c, d):
    total = 0.0
    for w in WEIGHTS:
        total += w[4] * math.tanh(w[0] * a + w[1] * b + w[2] * c + w[3] * d)
    return total
