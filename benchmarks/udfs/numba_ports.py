"""The numeric loops as a Numba user would port them: on NumPy arrays, with a compiled row loop.

A port takes the arrays of its columns, and writes to `results`. It skips the rows that are not
`is_valid`, and clears that flag for a result of None. A list column is its offsets and its values.
"""

import math

import numpy as np
import pyarrow as pa
from numba import njit

from benchmarks.udfs import loops
from benchmarks.udfs.loops import MERSENNE_PRIME

CENTROIDS = np.array(loops.CENTROIDS)
HASH_COEFFICIENTS = np.array(loops.HASH_COEFFICIENTS)
POLYGON = np.array(loops.POLYGON)


@njit
def compute_escape_time(cxs, cys, is_valid, results):
    for row in range(len(results)):
        if not is_valid[row]:
            continue
        cx, cy, x, y, iteration = cxs[row], cys[row], 0.0, 0.0, 0
        while iteration < 500 and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            iteration += 1
        results[row] = iteration


@njit
def compute_irr(offsets, flows, is_valid, results):
    for row in range(len(results)):
        if not is_valid[row]:
            continue
        cash_flows, rate, is_valid[row] = flows[offsets[row] : offsets[row + 1]], 0.1, False
        for _ in range(50):
            npv = slope = 0.0
            for t, flow in enumerate(cash_flows):
                npv += flow / (1 + rate) ** t
                slope += -t * flow / (1 + rate) ** (t + 1)
            if slope == 0:
                break
            step = npv / slope
            rate -= step
            if not -0.99 < rate < 10:
                break
            if abs(step) < 1e-9:
                results[row], is_valid[row] = rate, True
                break


@njit
def compute_total_interest(principals, annual_rates, month_counts, is_valid, results):
    for row in range(len(results)):
        principal, rate, months = principals[row], annual_rates[row] / 12, month_counts[row]
        if not is_valid[row] or not months:
            is_valid[row] = False
            continue
        # Numba multiplies out an integer exponent, which would change some results by a cent.
        growth = (1 + rate) ** float(-months)
        payment = principal * rate / (1 - growth) if rate else principal / months
        balance, total_interest = principal, 0.0
        for _ in range(months):
            interest = balance * rate
            total_interest += interest
            balance -= payment - interest
        results[row] = round(total_interest, 2)


@njit
def price_american_put(spots, strikes, volatilities, is_valid, results):
    years, rate, steps = 1.0, 0.03, 50
    prices, values = np.empty(steps + 1), np.empty(steps + 1)
    for row in range(len(results)):
        spot, strike, volatility = spots[row], strikes[row], volatilities[row]
        if not is_valid[row] or not volatility:
            is_valid[row] = False
            continue
        dt = years / steps
        up = math.exp(volatility * math.sqrt(dt))
        down = 1 / up
        p = (math.exp(rate * dt) - down) / (up - down)
        discount = math.exp(-rate * dt)
        for j in range(steps + 1):
            prices[j] = spot * up**j * down ** (steps - j)
            values[j] = max(strike - prices[j], 0.0)
        for step in range(steps - 1, -1, -1):
            for j in range(step + 1):
                prices[j] *= up
                hold = discount * (p * values[j + 1] + (1 - p) * values[j])
                values[j] = max(hold, strike - prices[j])
        results[row] = values[0]


@njit
def find_nearest_centroid(offsets, coordinates, is_valid, results):
    for row in range(len(results)):
        if not is_valid[row]:
            continue
        point = coordinates[offsets[row] : offsets[row + 1]]
        best_index, best_distance = -1, np.inf
        for index in range(len(CENTROIDS)):
            distance = 0.0
            for axis in range(min(len(point), CENTROIDS.shape[1])):
                distance += (point[axis] - CENTROIDS[index, axis]) ** 2
            if distance < best_distance:
                best_index, best_distance = index, distance
        results[row] = best_index


@njit
def is_in_polygon(latitudes, longitudes, is_valid, results):
    for row in range(len(results)):
        if not is_valid[row]:
            continue
        latitude, longitude, inside, j = latitudes[row], longitudes[row], False, len(POLYGON) - 1
        for i in range(len(POLYGON)):
            xi, yi, xj, yj = POLYGON[i, 0], POLYGON[i, 1], POLYGON[j, 0], POLYGON[j, 1]
            if (yi > latitude) != (yj > latitude) and (
                longitude < (xj - xi) * (latitude - yi) / (yj - yi) + xi
            ):
                inside = not inside
            j = i
        results[row] = inside


@njit
def compute_minhash(offsets, all_items, is_valid, results):
    for row in range(len(results)):
        items = all_items[offsets[row] : offsets[row + 1]]
        if not is_valid[row] or not len(items):
            is_valid[row] = False
            continue
        for index in range(len(HASH_COEFFICIENTS)):
            a, b, minimum = HASH_COEFFICIENTS[index, 0], HASH_COEFFICIENTS[index, 1], MERSENNE_PRIME
            for item in items:
                minimum = min(minimum, (a * item + b) % MERSENNE_PRIME)
            results[row, index] = minimum


# By name, each port and the dtype of one result.
PORTS = {
    port.__name__: (port, np.dtype(dtype))
    for port, dtype in (
        (compute_escape_time, np.int32),
        (compute_irr, np.float64),
        (compute_total_interest, np.float64),
        (price_american_put, np.float64),
        (find_nearest_centroid, np.int32),
        (is_in_polygon, np.bool_),
        (compute_minhash, (np.int64, len(HASH_COEFFICIENTS))),
    )
}


def create_runner(case, table):
    """Returns a function that runs the port of `case`, and returns `is_valid` and `results`.

    The conversion from Arrow is done here, so it is not timed.
    """
    port, dtype = PORTS[case.name]
    arrays, is_input_valid = [], np.ones(len(table), np.bool_)
    for column in table.columns:
        array = column.combine_chunks()
        is_input_valid &= array.is_valid().to_numpy(zero_copy_only=False)
        parts = (array.offsets, array.values) if pa.types.is_list(array.type) else (array,)
        arrays += [part.fill_null(0).to_numpy() for part in parts]

    def run_port():
        is_valid, results = is_input_valid.copy(), np.empty(len(table), dtype)
        port(*arrays, is_valid, results)
        return is_valid, results

    return run_port


def is_output_close(output, expected):
    """Returns whether a runner's `output` starts with the Arrow results `expected`.

    Floats may differ in their last bits, since Numba's `sum`, `**` and `round` are not CPython's.
    """
    is_valid, results = (array[: len(expected)] for array in output)
    return is_valid.tolist() == expected.is_valid().to_pylist() and np.allclose(
        results[is_valid], expected.drop_null().to_pylist(), rtol=1e-12, atol=1e-12
    )
