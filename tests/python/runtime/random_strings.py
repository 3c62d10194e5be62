"""Seeded strings with the characters on which implementations tend to differ from CPython."""

import random

import pytest

ASCII_ALPHABETS = [
    "ab",
    "aAbBzZ@[`{ 09_'",
    "ab ,\t\n\r",
    "a\0\v\f\x1c\x1d\x1e\x1f\x7f +-",
    "0123456789",
]
WIDE_ALPHABETS = [
    "aé€😀",
    "aA \u03a3\u03c3'\u0301.\u0345\u02b0",  # the context of a final sigma
    "aZ ßİǅǆŉ\u0390ﬃᾳᾈ\u212aªⒶ𐐀",  # special casing
    "a \n\r\x85\xa0\xa9\u1680\u2003\u2019\u2028\u2029\u3000\u3042",
    "1²½٣一_",
]
SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 50, 63, 64, 65, 90, 128, 300]


def repeat_cases(count):
    """Parametrizes a test by `case_count`: `count`, and many more as a slow test."""
    counts = [count, pytest.param(count * 30, marks=pytest.mark.slow)]
    return pytest.mark.parametrize("case_count", counts)


class StringSampler(random.Random):
    """Draws related strings, which are all `str` or all `bytes`, from one alphabet."""

    def __init__(self, seed, *, allows_bytes=True):
        super().__init__(seed)
        self.alphabet = self.choice(ASCII_ALPHABETS + WIDE_ALPHABETS)
        self.is_bytes = allows_bytes and self.random() < 0.25
        self.string = self.draw_string()

    def draw_string(self, sizes=SIZES):
        text = "".join(self.choices(self.alphabet, k=self.choice(sizes)))
        return text.encode() if self.is_bytes else text

    def draw_needle(self):
        if self.random() < 0.3:
            return self.draw_string([0, 1, 1, 2, 3])
        start = self.randint(0, len(self.string))
        return self.string[start : start + self.choice([1, 1, 1, 2, 3, 5, 9, 17, 40])]

    def draw_index(self):
        if self.random() < 0.1:
            return self.choice([0, -1, True, 2**63 - 1, -(2**63)])
        return self.randint(-len(self.string) - 2, len(self.string) + 2)

    def draw_bound(self):
        return None if self.random() < 0.3 else self.draw_index()

    def draw_range(self):
        return [self.draw_bound() for _ in range(self.randint(0, 2))]

    def draw_count(self):
        return self.choice([[], [], [-2], [0], [1], [2], [5]])


def create_samplers(name, case_count, **options):
    return (StringSampler(f"{name} {index}", **options) for index in range(case_count))


def create_texts(fragments, case_count, max_count=8):
    """Yields strings that are joined from up to `max_count` of `fragments`."""
    generator = random.Random(0)
    for _ in range(case_count):
        yield fragments[0][:0].join(generator.choices(fragments, k=generator.randint(0, max_count)))
