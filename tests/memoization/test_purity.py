"""Which Python functions are proved pure."""

import collections
import datetime
import difflib
import functools
import heapq
import ipaddress
import itertools
import logging
import os
import random
import re
import socket
import time
from decimal import Decimal
from unittest import mock
from urllib import parse

import pytest

from iodc_spark.codegen.frontend.python.purity import prove_purity

WORDS, CODES, NESTED, SEEN = ["ape", "apple"], {"a": 1}, {"a": [1]}, set()
PATTERN, NETWORK = re.compile("a+"), ipaddress.ip_network("10.0.0.0/8")
COUNTER, TALLY, LIMIT = itertools.count(), collections.defaultdict(int), 3
total = 0


def collect_codes(words):
    codes = []
    for word in words:
        if word in CODES:
            codes.append(CODES[word.lower()])
    counts = {}
    counts[0] = CODES.get("a")
    return codes


def import_inside(text):
    import zlib
    from base64 import b32encode

    return zlib.crc32(b32encode(text))


def compute_factorial(n):
    return n * compute_factorial(n - 1) if n else 1


def assign_global(x):
    global total
    total += x
    return total


def change_through_alias(x):
    alias = WORDS
    alias += [x]


def change_item(x):
    CODES["a"] += x


def change_default(x, cache=[]):  # noqa: B006
    cache.append(x)


def import_random(_):
    import random

    return random.random()


def create_counter():
    count = 0

    def count_calls(_):
        def increment_count():
            nonlocal count
            count += 1

        increment_count()
        return count

    return count_calls


@pytest.mark.parametrize(
    "function",
    [
        collect_codes,
        import_inside,
        compute_factorial,
        functools.partial(difflib.get_close_matches, n=1),
        lambda word: difflib.get_close_matches(word, WORDS, LIMIT),
        lambda text: ipaddress.ip_address(text) in NETWORK,
        lambda text: socket.inet_aton(PATTERN.sub("", parse.unquote(text))),
        lambda text: datetime.datetime.strptime(text, "%Y").year + Decimal(text),
    ],
)
def test_pure_functions_are_proved(function):
    assert prove_purity(function)


@pytest.mark.parametrize(
    "function",
    [
        assign_global,
        change_through_alias,
        change_item,
        change_default,
        import_random,
        create_counter(),
        functools.cache(compute_factorial),
        lambda x: print(x),
        lambda x: logging.info(x),
        lambda x: random.random(),
        lambda x: time.time(),
        lambda x: os.environ[x],
        lambda x: socket.gethostname(),
        lambda x: datetime.datetime.now(),
        lambda x: datetime.date.today(),
        lambda x: next(COUNTER),
        lambda x: TALLY[x],
        lambda x: SEEN.add(x),
        lambda x: NESTED["a"].append(x),
        lambda x: list.append(WORDS, x),
        lambda x: heapq.heappush(WORDS, x),
        lambda x: WORDS.__iadd__([x]),
        lambda x: getattr(WORDS, x)(),
        lambda x: re.enum.sys.stdin,
        lambda x: assign_global(x),
        lambda x: undefined_name,  # noqa: F821
    ],
)
def test_other_functions_are_refused(function):
    assert prove_purity(function) is None


def test_a_replaced_library_function_is_refused():
    with mock.patch.object(difflib, "get_close_matches", lambda _: random.random()):
        assert prove_purity(lambda word: difflib.get_close_matches(word)) is None


def test_the_snapshot_shows_a_change_by_other_code(monkeypatch):
    snapshot = prove_purity(collect_codes)
    assert not snapshot.has_changed()
    monkeypatch.setitem(CODES, "a", 2)
    assert snapshot.has_changed()
