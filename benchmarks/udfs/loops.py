"""UDFs that spend their time in loops. None of them is written for the compiler."""

import math
import random

BASE32 = "0123456789bcdefghjkmnpqrstuvwxyz"
MERSENNE_PRIME = 2**31 - 1

_rng = random.Random(0)
CENTROIDS = [[_rng.gauss(0, 1) for _ in range(16)] for _ in range(32)]
HASH_COEFFICIENTS = [
    (_rng.randrange(1, MERSENNE_PRIME), _rng.randrange(MERSENNE_PRIME)) for _ in range(32)
]
# A star-shaped delivery zone, as (longitude, latitude).
POLYGON = [
    (10 + radius * math.cos(index * math.tau / 200), 48 + radius * math.sin(index * math.tau / 200))
    for index, radius in enumerate(_rng.uniform(6, 9) for _ in range(200))
]


def encode_geohash(latitude, longitude, precision=9):
    if latitude is None or longitude is None:
        return None
    lat_range, lon_range = [-90.0, 90.0], [-180.0, 180.0]
    geohash = []
    bits, bit_count, is_even = 0, 0, True
    while len(geohash) < precision:
        interval, value = (lon_range, longitude) if is_even else (lat_range, latitude)
        middle = (interval[0] + interval[1]) / 2
        if value > middle:
            bits = bits * 2 + 1
            interval[0] = middle
        else:
            bits = bits * 2
            interval[1] = middle
        is_even = not is_even
        bit_count += 1
        if bit_count == 5:
            geohash.append(BASE32[bits])
            bits, bit_count = 0, 0
    return "".join(geohash)


def compute_edit_distance(a, b):
    if a is None or b is None:
        return None
    previous = list(range(len(b) + 1))
    for i, char_a in enumerate(a, 1):
        current = [i]
        for j, char_b in enumerate(b, 1):
            cost = 0 if char_a == char_b else 1
            current.append(min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost))
        previous = current
    return previous[-1]


def compute_jaro_winkler(a, b):
    if not a or not b:
        return 0.0
    window = max(max(len(a), len(b)) // 2 - 1, 0)
    a_matched, b_matched = [False] * len(a), [False] * len(b)
    matches = 0
    for i in range(len(a)):
        for j in range(max(0, i - window), min(len(b), i + window + 1)):
            if not b_matched[j] and a[i] == b[j]:
                a_matched[i] = b_matched[j] = True
                matches += 1
                break
    if matches == 0:
        return 0.0
    transpositions = k = 0
    for i in range(len(a)):
        if a_matched[i]:
            while not b_matched[k]:
                k += 1
            if a[i] != b[k]:
                transpositions += 1
            k += 1
    jaro = (matches / len(a) + matches / len(b) + (matches - transpositions // 2) / matches) / 3
    prefix = 0
    for char_a, char_b in zip(a[:4], b[:4], strict=False):
        if char_a != char_b:
            break
        prefix += 1
    return jaro + prefix * 0.1 * (1 - jaro)


def compute_lcs_length(a, b):
    if a is None or b is None:
        return None
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    return table[len(a)][len(b)]


def compute_escape_time(cx, cy):
    if cx is None or cy is None:
        return None
    x = y = 0.0
    for iteration in range(500):
        if x * x + y * y > 4.0:
            return iteration
        x, y = x * x - y * y + cx, 2 * x * y + cy
    return 500


def compute_irr(cash_flows):
    if not cash_flows:
        return None
    rate = 0.1
    for _ in range(50):
        npv = sum(flow / (1 + rate) ** t for t, flow in enumerate(cash_flows))
        slope = sum(-t * flow / (1 + rate) ** (t + 1) for t, flow in enumerate(cash_flows))
        if slope == 0:
            return None
        step = npv / slope
        rate -= step
        if not -0.99 < rate < 10:
            return None
        if abs(step) < 1e-9:
            return rate
    return None


def compute_total_interest(principal, annual_rate, months):
    if principal is None or annual_rate is None or not months:
        return None
    rate = annual_rate / 12
    payment = principal * rate / (1 - (1 + rate) ** -months) if rate else principal / months
    balance, total_interest = principal, 0.0
    for _ in range(months):
        interest = balance * rate
        total_interest += interest
        balance -= payment - interest
    return round(total_interest, 2)


def price_american_put(spot, strike, volatility, years=1.0, rate=0.03, steps=50):
    if spot is None or strike is None or not volatility:
        return None
    dt = years / steps
    up = math.exp(volatility * math.sqrt(dt))
    down = 1 / up
    p = (math.exp(rate * dt) - down) / (up - down)
    discount = math.exp(-rate * dt)
    prices = [spot * up**j * down ** (steps - j) for j in range(steps + 1)]
    values = [max(strike - price, 0.0) for price in prices]
    for step in range(steps - 1, -1, -1):
        for j in range(step + 1):
            prices[j] *= up
            hold = discount * (p * values[j + 1] + (1 - p) * values[j])
            values[j] = max(hold, strike - prices[j])
    return values[0]


def find_nearest_centroid(point):
    if point is None:
        return None
    best_index, best_distance = -1, float("inf")
    for index, centroid in enumerate(CENTROIDS):
        distance = sum((x - c) ** 2 for x, c in zip(point, centroid, strict=False))
        if distance < best_distance:
            best_index, best_distance = index, distance
    return best_index


def is_in_polygon(latitude, longitude):
    if latitude is None or longitude is None:
        return None
    inside = False
    j = len(POLYGON) - 1
    for i in range(len(POLYGON)):
        xi, yi = POLYGON[i]
        xj, yj = POLYGON[j]
        if (yi > latitude) != (yj > latitude) and (
            longitude < (xj - xi) * (latitude - yi) / (yj - yi) + xi
        ):
            inside = not inside
        j = i
    return inside


def compute_minhash(items):
    if not items:
        return None
    return [min((a * item + b) % MERSENNE_PRIME for item in items) for a, b in HASH_COEFFICIENTS]


def compute_fnv_bucket(text):
    if text is None:
        return None
    value = 0xCBF29CE484222325
    for byte in text.encode("utf-8"):
        value = ((value ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return value % 1024


def is_luhn_valid(account_number):
    if not account_number:
        return False
    digits = [int(c) for c in account_number if c.isdigit()]
    total = 0
    for index, digit in enumerate(reversed(digits)):
        if index % 2 == 1:
            digit *= 2
            if digit > 9:
                digit -= 9
        total += digit
    return len(digits) >= 12 and total % 10 == 0
