"""Random kernels that pass values between calls in all the ways that a split must preserve."""

import random

HELPERS = """
static uint32_t fold(const uint32_t *v, int n, uint32_t h) {
    for (int i = 0; i < n; i++) h = h * 31 + v[i];
    return h;
}
static uint32_t scramble(uint32_t *v, int n, uint32_t h) {
    for (int i = 0; i < n; i++) v[i] ^= h = h * 2654435761u + i;
    return h;
}
static uint32_t iterate(uint32_t x) {
    for (int i = x % 7; i > 0; i--) x = x * 5 + 1;
    return x;
}
"""
_NARROW_TYPES = ("uint8_t", "uint16_t", "bool")
REGIONS = ("fold", "scramble", "iterate")


def generate_source(seed):
    rng = random.Random(seed)
    numbers, arrays = ["x", "k", "*total"], ["out"]

    def generate_value():
        operand = rng.choice([*numbers, f"{rng.choice(arrays)}[{rng.randrange(4)}]", "7u"])
        return operand if rng.random() < 0.6 else f"({operand} + {generate_value()})"

    def generate_call():
        array = rng.choice(arrays)
        return rng.choice(
            [
                f"fold({array}, 4, {generate_value()})",
                f"fold(row, row_len, {generate_value()})",
                f"iterate({generate_value()})",
                f"(iterate({generate_value()}) ^ fold({array}, 4, 1))",
                f'(fold(row, row_len, "\\x7f" "__func__"[{generate_value()} % 9])'
                f" - iterate({generate_value()}))",
            ]
        )

    lines = []
    for name in (f"v{n}" for n in range(rng.randrange(6, 14))):
        number, array = rng.choice(numbers), rng.choice(arrays)
        weights = {
            f"uint32_t {name} = {generate_value()};": 2,
            f"uint32_t {name} = {generate_call()};": 4,
            f"uint32_t {name}[4] = {{{generate_value()}, 2}};": 2,
            f"uint32_t *{name} = {array};": 1,
            f"{rng.choice(_NARROW_TYPES)} {name} = {generate_call()};": 2,
            f"{{ uint32_t x = {rng.choice(numbers[1:])}; x += 3; {array}[2] ^= x; }}": 1,
            f"scramble({array}, 4, {generate_value()});": 3,
            f"{number} += {generate_value()};": 2,
            f"{number} = {generate_call()};": 2,
            f"{array}[1] += {generate_value()};": 1,
            f"if ({generate_value()} % 5 == 0) return {generate_value()};": 1,
            f"if ({generate_value()} % 11 == 0) iodc_null();": 0.3,
            f"if ({generate_value()} & 1) {number} ^= {generate_call()};": 1,
            f"for (int i = 0; i < 4; i++) {array}[i] += {generate_value()};": 1,
        }
        lines += rng.choices(list(weights), list(weights.values()))
        if f" {name} =" in lines[-1]:
            numbers.append(name)
        elif lines[-1].startswith("uint32_t"):
            arrays.append(name)
    parameters = "uint32_t x, const uint32_t *row, int64_t row_len, uint32_t k"
    return "\n".join(
        [
            HELPERS,
            f"uint32_t f({parameters}, uint32_t *out, uint32_t *total) {{",
            *lines,
            f"return {generate_call()} + {' + '.join(numbers)};",
            "}",
        ]
    )
