"""Functions that cover the language, each with rows on which it must run natively."""

import calendar
import datetime
import difflib
import enum
import functools
import hashlib
import html
import itertools
import json
import math
import operator
import re
import statistics
import string
import typing
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from pyspark.sql import Row

PROGRAMS = {}
TEXTS = ["", " a b  c ", "Straße İstanbul ǅ", "12", "-3.5", "x,y,,z", "a1b22", "日本語 😀", None]
INTS = [0, 1, -1, 2, 7, -13, 100, 2**31, None]
FLOATS = [0.0, -0.0, 1.5, -2.25, 1e300, math.inf, math.nan, 0.1, None]
INT_LISTS = [[], [3], [5, -1, 5, 2], [1, None], list(range(20)), None]
WORD_LISTS = [[], ["b", "a", "b"], ["é", "", "zz", "é"], None]
STOP_WORDS = {"a", "the", "日本語"}
RATES = {"a": 1.5, "b": 2, "é": None}
THRESHOLD = 5
WORD_PATTERN = re.compile(r"\w+")
Point = namedtuple("Point", "x y", defaults=[0])
Person = Row("name", "age")


def run_on(*columns):
    """Registers the decorated function, with every combination of the values in `columns`."""

    def register_program(function):
        PROGRAMS[function.__name__] = function, list(itertools.product(*columns))
        return function

    return register_program


@run_on(FLOATS)
def classify_amount(amount):
    if amount is None:
        return None
    return "high" if amount > THRESHOLD else "low" if 0 <= amount < 1 else "other"


@run_on(INTS, INTS)
def apply_int_operators(a, b):
    return a + b, a - b, a * b, a // b, a % b, a / b, a & b, a | b, a ^ b, -a, ~a, a >> 1, a < b


@run_on(FLOATS, [*FLOATS, 3])
def apply_float_operators(a, b):
    return a + b, a - b, a * b, a // b, a % b, a / b, abs(a), a == b, a >= b, min(a, b), max(b, a)


@run_on(TEXTS)
def clean_text(text):
    return text.strip().lower().replace(" ", "_") if text else "empty"


@run_on(TEXTS)
def parse_number(text):
    try:
        return int(text)
    except ValueError:
        try:
            return float(text)
        except ValueError as error:
            return str(error)
    except:  # noqa: E722
        return -1


@run_on(TEXTS)
def run_finally(text):
    steps = []
    try:
        try:
            steps.append(text[1])
            if "a" in text:
                raise KeyError(text)
        except IndexError:
            steps.append("short")
            raise
        else:
            steps.append("else")
        finally:
            steps.append("finally")
    except LookupError:
        steps.append("lookup")
    except Exception as error:
        steps.append(isinstance(error, TypeError))
    return steps


@run_on(TEXTS)
def rebind_name(value):
    value = str(value)
    value = value.split(",")
    value = len(value)
    return value / 2 if value > 1 else value


@run_on(TEXTS)
def drop_stop_words(text):
    from string import punctuation

    words = [word.strip(punctuation) for word in text.split() if word not in STOP_WORDS]
    return {"words": words, "lengths": {word: len(word) for word in words}}


@run_on(TEXTS)
def consume_generators(text):
    digits = (character for character in text if character.isdigit())
    first = next(digits, "none")
    rest = "".join(digits)
    return first, rest, list(digits), any(c.isupper() for c in text), sum(map(ord, text))


@run_on(INT_LISTS)
def aggregate_items(items):
    total = 0
    for index, item in enumerate(items, 1):
        if item is None:
            continue
        if index > 10:
            break
        total += item * 0.1
    else:
        total = -total
    return total, sum(items), max(items, default=None), sum(x / 3 for x in items)


@run_on(INT_LISTS, WORD_LISTS)
def combine_iterables(numbers, words):
    pairs = list(zip(numbers, words, strict=False))
    return (
        pairs,
        dict(zip(words, reversed(numbers), strict=False)),
        list(filter(None, numbers)),
        sorted(words, key=lambda word: (-len(word), word)),
        list(itertools.chain(words, numbers))[::-2],
        list(itertools.combinations(words, 2)),
        list(itertools.product(words, range(2))),
        list(itertools.pairwise(words)),
        list(itertools.islice(itertools.accumulate(words), 1, 3)),
        functools.reduce(operator.add, words, ""),
        min(pairs, key=operator.itemgetter(1), default=0),
        [*map(str.upper, words), *numbers[:1]],
    )


@run_on(WORD_LISTS)
def count_words(words):
    counts, groups = {}, defaultdict(list)
    for word in words:
        counts[word] = counts.get(word, 0) + 1
        groups[len(word)].append(word)
    ranked = sorted(counts.items(), key=lambda item: item[1], reverse=True)
    return ranked, dict(groups), Counter(words).most_common(1), list(set(words))


@run_on(INT_LISTS)
def alias_lists(items):
    alias, grid = items, [[0] * 2] * 2
    alias.append(1.5)
    grid[0][0] = "x"
    first, *middle, last = [0, *items]
    items += [first]
    return items, grid, middle, last, alias is items


@run_on(TEXTS, TEXTS[:7])
def measure_edit_distance(a, b):
    previous = list(range(len(b) + 1))
    for i, left in enumerate(a, 1):
        current = [i]
        for j in range(len(b)):
            current.append(min(previous[j + 1] + 1, current[j] + 1, previous[j] + (left != b[j])))
        previous = current
    return previous[-1]


@run_on(TEXTS)
def hash_text(text):
    fnv, rolling, late = 0xCBF29CE484222325, 0, 7
    for byte in text.encode():
        fnv = ((fnv ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
        rolling = (rolling * 1_000_000_000_039 + byte) % (2**61 - 1)
        late = late * 1_000_003 - byte
    mixed = (fnv ^ fnv >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    signed = mixed - 2**64 if mixed >= 2**63 else mixed
    bucket = int(hashlib.md5(text.encode()).hexdigest(), 16) % 1000
    return fnv, rolling, late & 0xFFFFFFFF, signed, fnv % 10, bucket


@run_on(INTS)
def use_closures(n):
    calls = 0

    def add_offset(x, offset=1, *extra, scale=2, **options):
        nonlocal calls
        calls += 1
        return (x + offset + sum(extra)) * scale + options.get("bias", 0) + n

    def generate_steps(limit):
        yield 0
        yield from range(limit % 4)

    return add_offset(1), add_offset(*[1, 2, 3], scale=3, bias=4), calls, [*generate_steps(n)]


class Color(enum.Enum):
    RED = 1


@dataclass
class Interval:
    low: int
    high: int = 10

    @property
    def width(self):
        return self.high - self.low

    def __contains__(self, number):
        return self.low <= number < self.high


class Scorer:
    BASE = 3

    def __init__(self):
        self.weights = {"a": 2}

    @staticmethod
    def double_number(number):
        return 2 * number

    @classmethod
    def get_base(cls):
        return cls.BASE

    def __call__(self, number):
        return self.double_number(number) + self.get_base() + self.weights["a"]


SCORER = Scorer()
CONVERTERS = {"12": int, "-3.5": float, "a1b22": lambda text: text.upper()}


@run_on(INTS)
def use_objects(n):
    interval = Interval(n)
    interval.high += 1
    return SCORER(n), interval.width, 5 in interval, Color.RED.value, Point(n).y, Point(n, y=2)


@run_on(TEXTS)
def dispatch_by_table(text):
    return CONVERTERS.get(text, str)(text), RATES.get(text, 0), text in ("12", "", None)


@run_on([Row(name="é", age=3, title=None), Row(name=None, age=None, title="x"), None])
def read_row(row):
    fields = row.asDict()
    label = getattr(row, "missing", row.title)
    return Row(a=row.name, b=row["age"], c=row[0]), Person(label, 1), Row(**fields)


@run_on(TEXTS)
def search_text(text):
    match = re.search(r"(?P<letter>[a-z])(\d+)", text, re.IGNORECASE)
    return (
        match and (match["letter"], match.group(2), match.span()),
        WORD_PATTERN.findall(text),
        re.sub(r"\d", lambda digit: str(int(digit.group()) + 1), text),
        re.split("|".join(sorted(STOP_WORDS)), text),
    )


@run_on(["2024-02-29", "2023-1-5", "2023-02-29", "x", None])
def shift_date(text):
    try:
        day = datetime.datetime.strptime(text, "%Y-%m-%d")
    except ValueError, TypeError:
        return None
    rebuilt = datetime.date(*map(int, text.split("-")))
    return (day + datetime.timedelta(days=45)).strftime("%d %b"), day.weekday(), rebuilt


@run_on(['{"a": [1, 2.5, {"b": null}], "c": "é"}', "[]", "7", "{", None])
def read_json(text):
    try:
        document = json.loads(text)
        return [type(item).__name__ for item in document["a"]], document.get("c", "").upper()
    except json.JSONDecodeError:
        return "invalid"
    except Exception:
        return None


@run_on([*TEXTS, 3, 2.5, True, [1, 2], [0]])
def match_value(value):
    match value:
        case None | "":
            return 0
        case bool():
            return "flag"
        case int(number) if number > 2:
            return number
        case [first, second]:
            return first + second
    return f"{value!r:>8}|{type(value) is float}|{isinstance(value, str | list)}"


@run_on(INTS)
def read_unassigned(n):
    if n:
        label = "set"
    try:
        return label, n in range(1, 9, 3), list(reversed(range(n % 5))), divmod(n, 3)
    except UnboundLocalError:
        return "unbound"


@run_on([Decimal("19.99"), Decimal("-0.005"), None], [1, 3])
def price_items(price, count):
    return round(price * count * Decimal("1.2"), 2) if price is not None else None


@run_on(TEXTS)
def look_up_literals(text):
    names = {"12": "twelve", "": "empty", "a1b22": "mixed"}
    seen = {"x": 1}
    seen[text] = 2
    return names.get(text), seen, text in {"a", "12"}, "%s-%05.1f" % (text, 2)  # noqa: UP031


@run_on(INTS)
def count_collatz_steps(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    assert steps < 30, "too many"
    return steps, math.sqrt(steps) + steps**2 + 2**-1


class Account:
    __slots__ = ("balance",)

    def __init__(self, balance):
        super().__init__()
        self.balance = balance


class Savings(Account):
    def __init__(self, balance, rate):
        super().__init__(balance * (1 + rate))


MATRIX = np.arange(12.0).reshape(4, 3)


@run_on([1, 2, -1, 12, 13, None])
def index_static_objects(n):
    return calendar.month_name[n], Savings(n, 0.5).balance, float(MATRIX[1:, n % 3].sum())


@run_on([[1.0, 2.5, -3.0], [0.1, 0.2, 0.7], None])
def compute_statistics(values):
    vector = np.array(values)
    cosine = np.dot(vector, MATRIX[1]) / (np.linalg.norm(vector) * np.linalg.norm(MATRIX[1]))
    nearest = int(np.argmin([np.sum((vector - row) ** 2) for row in MATRIX]))
    return cosine, nearest, statistics.median(values), math.prod(values), vector.round(1).tolist()


@run_on(["kitten", "", "sitting é"], ["sitting", "mitten"])
def inline_standard_library(a, b):
    return difflib.SequenceMatcher(None, a, b).quick_ratio(), string.capwords(a), html.unescape(b)


@run_on(["{'a': [1, -2.5]}", " (1, 'é')", "7", None])
def describe_error(text):
    try:
        return Row("key", "value")("a", eval(text)["a"])
    except Exception as error:
        return f"{type(error).__name__} {error.__class__.__name__}"


def compute_fibonacci(n):
    return n if n < 2 else compute_fibonacci(n - 1) + compute_fibonacci(n - 2)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


@run_on([0, 1, 2, 9, 15, None])
def recurse_on_numbers(n):
    try:
        return [compute_fibonacci(k) for k in (n, n // 2)], is_even(n), compute_fibonacci(n / 4)
    except TypeError:
        return "invalid"


@run_on(['{"a": [1, [2.5, {"b": "é"}], []], "c": {"d": null}}', "[]", "7", '[[[[["x"]]]]]'])
def recurse_on_json(text):
    leaves, visit_count = {}, 0

    def measure_depth(node, path=""):
        nonlocal visit_count
        visit_count += 1
        if isinstance(node, dict):
            depths = [measure_depth(child, f"{path}.{key}") for key, child in node.items()]
            return 1 + max(depths, default=0)
        if isinstance(node, list):
            return 1 + sum(measure_depth(x, f"{path}[{i}]") for i, x in enumerate(node))
        leaves[path] = node
        return 0

    return measure_depth(json.loads(text)), leaves, visit_count


@run_on(["", "aabccc", "éé日", "abc"])
def use_iterator_tools(text):
    return (
        [(key, len(list(group))) for key, group in itertools.groupby(text)],
        [key for key, _ in itertools.groupby(text, key=str.isascii)],
        [list(itertools.permutations(text[:3], length)) for length in (None, 0, 2, 4)],
        list(itertools.zip_longest(text, "xy", fillvalue="-")),
        list(zip(itertools.count(3, 2), itertools.cycle("ab"), text, strict=False)),
        list(itertools.starmap(operator.mul, itertools.repeat((text, 2), 2))),
        list(itertools.compress(text, [1, 0, 1])),
        list(itertools.takewhile(str.isascii, itertools.dropwhile(lambda c: c == "a", text))),
        list(itertools.filterfalse(str.isascii, text)),
        list(itertools.product(text[:2], repeat=2)),
    )


@run_on(INT_LISTS[:3])
def use_deque(items):
    window, queue, sums = deque(maxlen=2), deque(items), []
    while queue:
        window.append(queue.popleft())
        sums.append((sum(window), window[-1], 5 in window, len(queue)))
    return sums, list(window)


@dataclass(frozen=True)
class Frozen:
    number: int


class Pair(typing.NamedTuple):
    first: int
    second: int


@run_on([Row(a=3, b="é"), Row(a=-2, b=None)])
def use_less_common_forms(row):
    numbers = [row.a, 1, 2]
    return (
        "{a}-{b}".format(**row.asDict()),
        10**-row.a,
        ({**row.asDict(), "c": 1}, [*numbers, 1, *(2, 3)], {*numbers, *(1, 2)}),
        sorted(range(3), key=numbers.__getitem__)[slice(2)],
        operator.attrgetter("b")(row),
        Frozen(row.a).number + Pair(1, second=row.a).second,
        (Color.RED if row.b else None) == Color.RED,
    )
