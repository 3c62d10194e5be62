"""Numba ports of the kernels, with the C signatures, types and order of operations.

Each port has its C function's name, because `create_runner` executes the case's C call as Python.
"""

import math
import re

import numba
import numpy as np
from numba import float32, int64, uint32, uint64
from numba.extending import register_jitable

from benchmarks.kernels.cases import CASES

# Each function inherits `fastmath` from its caller. As in C, a division is not checked for zero.
_jitable = register_jitable(error_model="numpy")

INT32_MAX = 2**31 - 1
_SHA_CONSTANTS = [int(w, 16) for w in re.findall(r"0x\w{8}", CASES["sha256"].source.read_text())]
SHA_K, SHA_INITIAL_STATE = (
    np.array(_SHA_CONSTANTS[:64], np.uint32),
    np.array(_SHA_CONSTANTS[64:], np.uint32),
)


def create_runner(loop, fastmath):
    """Returns a function that runs every record and returns the output. Its first call compiles."""
    statement = loop.format_statement(
        lambda buffer_slice: f"{buffer_slice.buffer}[{buffer_slice.start} : {buffer_slice.stop}]"
    )
    scope = dict(globals())
    header = f"def run_all(rows, {', '.join(loop.inputs)}, out):"
    exec(f"{header}\n  for r in range(rows): {statement}", scope)
    run_all = numba.njit(scope["run_all"], fastmath=fastmath, error_model="numpy")

    def run_records():
        out = loop.allocate_output()
        run_all(loop.row_count, *loop.inputs.values(), out)
        return out

    return run_records


@_jitable
def minhash(items, items_len, a, b, hashes, prime, signature):
    for h in range(hashes):
        min_hash = uint32(INT32_MAX)
        for i in range(items_len):
            min_hash = min(
                min_hash, uint32((uint64(a[h]) * uint32(items[i]) + b[h]) % uint64(prime))
            )
        signature[h] = min_hash


@_jitable
def compute_squared_distance(x, y, n):
    distance = float32(0)
    for i in range(n):
        difference = x[i] - y[i]
        distance += difference * difference
    return distance


@_jitable
def nearest(x, x_len, centres, k):
    min_distance, best, rows = float32(np.inf), 0, centres.reshape(k, x_len)
    for c in range(k):
        distance = compute_squared_distance(x, rows[c], x_len)
        if distance < min_distance:
            min_distance, best = distance, c
    return best


@_jitable
def knn(x, x_len, examples, labels, labels_len, k):
    distances, neighbors = np.full(k, np.inf, np.float32), np.zeros(k, np.int32)
    rows = examples.reshape(labels_len, x_len)
    for e in range(labels_len):
        distance = compute_squared_distance(x, rows[e], x_len)
        if distance < distances[k - 1]:
            slot = k - 1
            while slot > 0 and distances[slot - 1] > distance:
                distances[slot], neighbors[slot] = distances[slot - 1], neighbors[slot - 1]
                slot -= 1
            distances[slot], neighbors[slot] = distance, labels[e]
    votes = np.zeros(8, np.int32)
    for i in range(k):
        votes[neighbors[i]] += 1
    return votes.argmax()


@_jitable
def compute_sigmoid(z):
    return float32(1) / (float32(1) + np.exp(-z))


@_jitable
def backpropagate(x, x_len, target, target_len, weights, hidden, gradient):
    split, one = hidden * x_len, float32(1)
    in_weights = weights[:split].reshape(hidden, x_len)
    in_gradient = gradient[:split].reshape(hidden, x_len)
    out_weights = weights[split:].reshape(target_len, hidden)
    out_gradient = gradient[split:].reshape(target_len, hidden)
    activation, error = np.empty(hidden, np.float32), np.empty(target_len, np.float32)
    for h in range(hidden):
        total = float32(0)
        for i in range(x_len):
            total += in_weights[h, i] * x[i]
        activation[h] = compute_sigmoid(total)
    for o in range(target_len):
        total = float32(0)
        for h in range(hidden):
            total += out_weights[o, h] * activation[h]
        output = compute_sigmoid(total)
        error[o] = (output - target[o]) * output * (one - output)
    for o in range(target_len):
        for h in range(hidden):
            out_gradient[o, h] += error[o] * activation[h]
    for h in range(hidden):
        hidden_error = float32(0)
        for o in range(target_len):
            hidden_error += out_weights[o, h] * error[o]
        hidden_error *= activation[h] * (one - activation[h])
        for i in range(x_len):
            in_gradient[h, i] += hidden_error * x[i]


@_jitable
def compute_makespan(sequence, jobs, times, machines, completion_times):
    completion_times[:] = 0
    for j in range(jobs):
        time = times[sequence[j]]
        completion_times[0] += time[0]
        for m in range(machines - 1):
            completion_times[m + 1] = (
                max(completion_times[m + 1], completion_times[m]) + time[m + 1]
            )
    return completion_times[machines - 1]


@_jitable
def neh(order, order_len, times, machines):
    schedule, trial = np.empty(order_len, np.int32), np.empty(order_len, np.int32)
    completion_times, rows = np.empty(machines, np.int32), times.reshape(-1, machines)
    min_makespan = compute_makespan(order, 1, rows, machines, completion_times)
    schedule[0] = order[0]
    for j in range(1, order_len):
        best, min_makespan = 0, INT32_MAX
        for slot in range(j + 1):
            for i in range(slot):
                trial[i] = schedule[i]
            trial[slot] = order[j]
            for i in range(slot, j):
                trial[i + 1] = schedule[i]
            span = compute_makespan(trial, j + 1, rows, machines, completion_times)
            if span < min_makespan:
                min_makespan, best = span, slot
        for i in range(j, best, -1):
            schedule[i] = schedule[i - 1]
        schedule[best] = order[j]
    return min_makespan


@_jitable
def is_inside(x, y, xs, ys, n):
    odd, j = False, n - 1
    for i in range(n):
        straddles = (ys[i] > y) != (ys[j] > y)
        if straddles and x < (xs[j] - xs[i]) * (y - ys[i]) / (ys[j] - ys[i]) + xs[i]:
            odd = not odd
        j = i
    return odd


@_jitable
def zone(lon, lat, xs, ys, starts, polygons):
    for p in range(polygons):
        if is_inside(lon, lat, xs[starts[p] :], ys[starts[p] :], starts[p + 1] - starts[p]):
            return p
    return -1


@_jitable
def closest_word(word, word_len, letters, starts, words):
    best, min_edits, row = -1, INT32_MAX, np.empty(65, np.int32)
    for w in range(words):
        entry = letters[starts[w] : starts[w + 1]]
        for j in range(len(entry) + 1):
            row[j] = j
        for i in range(word_len):
            diagonal, row[0] = row[0], i + 1
            for j in range(len(entry)):
                above = row[j + 1]
                row[j + 1] = min(above + 1, row[j] + 1, diagonal + (word[i] != entry[j]))
                diagonal = above
        if row[len(entry)] < min_edits:
            min_edits, best = row[len(entry)], w
    return best


@_jitable
def align(read, read_len, reference, reference_len, match, mismatch, gap):
    previous, current = np.zeros(reference_len + 1, np.int32), np.zeros(reference_len + 1, np.int32)
    best = 0
    for i in range(read_len):
        for j in range(reference_len):
            score = previous[j] + (match if read[i] == reference[j] else mismatch)
            current[j + 1] = max(score, previous[j + 1] + gap, current[j] + gap, 0)
            best = max(best, current[j + 1])
        for j in range(reference_len):
            previous[j + 1] = current[j + 1]
    return best


@_jitable
def rotate_right(x, n):
    return uint32(uint32(x) >> uint32(n) | uint32(x) << uint32(32 - n))


@_jitable
def compress_block(state, block, w):
    for i in range(16):
        w[i] = (
            block[4 * i] << 24 | block[4 * i + 1] << 16 | block[4 * i + 2] << 8 | block[4 * i + 3]
        )
    for i in range(16, 64):
        s0 = rotate_right(w[i - 15], 7) ^ rotate_right(w[i - 15], 18) ^ uint32(w[i - 15] >> 3)
        s1 = rotate_right(w[i - 2], 17) ^ rotate_right(w[i - 2], 19) ^ uint32(w[i - 2] >> 10)
        w[i] = w[i - 16] + s0 + w[i - 7] + s1
    a, b, c, d, e, f, g, h = state
    for i in range(64):
        t1 = (
            h
            + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25))
            + ((e & f) ^ (~e & g))
            + SHA_K[i]
            + w[i]
        )
        t2 = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + (
            (a & b) ^ (a & c) ^ (b & c)
        )
        h, g, f, e, d, c, b, a = g, f, e, uint32(d + t1), c, b, a, uint32(t1 + t2)
    for i, word in enumerate((a, b, c, d, e, f, g, h)):
        state[i] += word


@_jitable
def sha256(message, message_len, digest):
    state, w, block = SHA_INITIAL_STATE.copy(), np.empty(64, np.uint32), np.zeros(64, np.uint8)
    remainder = message_len % 64
    for offset in range(0, message_len - remainder, 64):
        compress_block(state, message[offset:], w)
    for i in range(remainder):
        block[i] = message[message_len - remainder + i]
    block[remainder] = 0x80
    if remainder >= 56:
        compress_block(state, block, w)
        block[:] = 0
    for i in range(8):
        block[63 - i] = message_len * 8 >> 8 * i
    compress_block(state, block, w)
    for i in range(32):
        digest[i] = state[i // 4] >> 24 - 8 * (i % 4)


@_jitable
def simhash(text, text_len, shingle):
    votes = np.zeros(64, np.int32)
    for i in range(text_len - shingle + 1):
        hashed = uint64(14695981039346656037)
        for j in range(shingle):
            hashed = (hashed ^ uint64(text[i + j])) * uint64(1099511628211)
        for bit in range(64):
            votes[bit] += 1 if hashed >> uint64(bit) & uint64(1) else -1
    fingerprint = uint64(0)
    for bit in range(64):
        if votes[bit] > 0:
            fingerprint |= uint64(1) << uint64(bit)
    return fingerprint


@_jitable
def american_put(spot, strike, years, volatility, rate, steps):
    dt = years / steps
    up = math.exp(volatility * math.sqrt(dt))
    down, discount = 1 / up, math.exp(-rate * dt)
    p = (1 / discount - down) / (up - down)
    price, value = np.empty(steps + 1), np.empty(steps + 1)
    price[0] = spot * down ** float(steps)
    for i in range(steps):
        price[i + 1] = price[i] * up * up
    for i in range(steps + 1):
        value[i] = strike - price[i] if strike > price[i] else 0.0
    for step in range(steps - 1, -1, -1):
        for i in range(step + 1):
            price[i] *= up
            hold = discount * (p * value[i + 1] + (1 - p) * value[i])
            exercise = strike - price[i]
            value[i] = hold if hold > exercise else exercise
    return value[0]


@_jitable
def irr(flows, flows_len, guess, max_iterations):
    rate = guess
    for _ in range(max_iterations):
        npv, slope, discount = 0.0, 0.0, 1.0
        for t in range(flows_len):
            npv += flows[t] * discount
            discount /= 1 + rate
            slope -= t * flows[t] * discount
        step = npv / slope
        rate -= step
        if abs(step) < 1e-10:
            return rate
    return np.nan


@_jitable
def band_power(samples, samples_len, coefficients, coefficients_len, power):
    for k in range(coefficients_len):
        s1 = s2 = float32(0)
        for n in range(samples_len):
            s1, s2 = samples[n] + coefficients[k] * s1 - s2, s1
        power[k] = s1 * s1 + s2 * s2 - coefficients[k] * s1 * s2


@_jitable
def dtw(series, series_len, pattern, pattern_len):
    cost = np.full((2, pattern_len + 1), np.inf, np.float32)
    cost[0, 0] = 0
    for i in range(series_len):
        row, above = cost[(i + 1) % 2], cost[i % 2]
        row[0] = np.inf
        for j in range(pattern_len):
            best = above[j]
            if above[j + 1] < best:
                best = above[j + 1]
            if row[j] < best:
                best = row[j]
            row[j + 1] = abs(series[i] - pattern[j]) + best
    return cost[series_len % 2, pattern_len]


@_jitable
def forest(x, roots, roots_len, feature, value, left, right):
    margin = float32(0)
    for tree in range(roots_len):
        node = roots[tree]
        while feature[node] >= 0:
            node = left[node] if x[feature[node]] < value[node] else right[node]
        margin += value[node]
    return compute_sigmoid(margin)


@_jitable
def to_radians(degrees):
    return degrees * math.pi / 180


@_jitable
def track_km(lat, lat_len, lon):
    total = 0.0
    for i in range(lat_len - 1):
        s = math.sin(to_radians(lat[i + 1] - lat[i]) / 2)
        t = math.sin(to_radians(lon[i + 1] - lon[i]) / 2)
        a = s * s + math.cos(to_radians(lat[i])) * math.cos(to_radians(lat[i + 1])) * t * t
        total += 2 * 6371.0 * math.atan2(math.sqrt(a), math.sqrt(1 - a))
    return total


@_jitable
def bytes_served(line, line_len):
    p = 0
    for _ in range(2):  # Numba has no memchr
        while p < line_len and line[p] != ord('"'):
            p += 1
        if p == line_len:
            return -1
        p += 1
    status = field = 0
    for _ in range(2):
        while p < line_len and line[p] == ord(" "):
            p += 1
        if p == line_len or not ord("0") <= line[p] <= ord("9"):
            return -1
        status, field = field, 0
        while p < line_len and ord("0") <= line[p] <= ord("9"):
            field = field * 10 + int64(line[p]) - ord("0")
            p += 1
    return field if status // 100 == 2 else 0
