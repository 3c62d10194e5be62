"""The values of each generator type, as source text, and the globals of generated functions."""

from functools import cache

_GLOBALS_SOURCE = r"""
import ast, base64, binascii, bisect, builtins, calendar, collections, copy, datetime, decimal
import functools, hashlib, heapq, hmac, html, itertools, json, math, operator, posixpath, re
import statistics, string, time, unicodedata, urllib.parse, uuid, zlib
import numpy, pyspark.ml.linalg
import numpy as np
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, timedelta
from decimal import Decimal
from math import inf, nan
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row

LIMIT, RATE, PREFIX, ENABLED, MISSING = 7, 0.25, "é-", True, None
MASK, MODULUS = 2**64 - 1, 2**61 - 1
PRIMES, WEIGHTS, NAMES = [2, 3, 5, 7, 11], (0.5, -1.25, 3.0), ["a", "bb", "é", ""]
CODES, STOP_WORDS = {"a": 1, "b": -2, "é": 2**40, "": 0}, {"a", "the", "é"}
SETTINGS = {"a": [1, 2], "b": None, "12": "x", "é": 1.5}
WORD, PAIR = re.compile(r"\w+"), re.compile(r"(?P<key>[a-zé])(\d+)?", re.I)
Point = namedtuple("Point", "x y", defaults=[0])

class RangeError(ValueError):
    pass

@dataclass
class Interval:
    low: int
    high: int = 10

    @property
    def width(self):
        return self.high - self.low

    def __contains__(self, number):
        return self.low <= number < self.high

def clamp(value, low=0, high=LIMIT):
    return low if value < low else high if value > high else value

def add_all(first, /, *rest, scale=1, **options):
    for item in rest:
        first += item
    return first * scale + len(options)

def require_positive(value):
    if value <= 0:
        raise RangeError("not positive")
    return value

def count_down(start):
    while start > 0:
        yield start
        start -= 1
"""

# Samples are separated by semicolons. Those after `|||` are edge values, which are rarer.
_SAMPLES = {
    "None": "None",
    "bool": "True; False",
    "small": "0; 1; 2; 3; 4; 5; -1; -2; 8",
    "int": """0; 1; 2; 3; 5; 7; 10; 12; -1; -3; -13; 64; 97; 255; 2024 ||| 63; 65536; 2**31 - 1
        2**31; -2**31; 2**32; 2**53 + 1; -2**53 - 1; 2**62; 2**63 - 1; -2**63; 3037000500""",
    "uint": "0; 2; 2**53 + 1; 2**63 ||| 2**64 - 1; 0xCBF29CE484222325",
    "bigint": "2**63; 2**64 - 1; 2**64; -2**63 - 1; 10**30; -3**50",
    "float": """0.0; 1.0; 0.5; 2.5; -1.5; 0.1; 3.0; 2.675; -7.25; 123.456; 1e-05 ||| -0.0; nan; inf
        -inf; 1e16; 1e22; 1e308; 5e-324; 2.0**53; 2.0**63; -2.0**63; 0.49999999999999994""",
    "char": "'a'; 'b'; ' '; ','; '1'; 'é'; 'Z'; '-' ||| 'ß'; '😀'; 'İ'; '٣'; '\\n'; '\\0'",
    "str": r"""''; 'a'; 'b'; 'é'; '12'; 'the'; 'a,b,,c'; ' Hello  World '; 'a1b22'; '-3.5'; 'abcabc'
        'x=1&y=%C3%A9'; 'naïve café' ||| 'Straße İ ǅ'; '日本語 😀'; 'ΟΔΟΣ Σ'; '٣٤'; '1_000'; ' 7\n'
        'a\tb\r\nc\x1c\xa0'; "it's \"x\" \\"; 'nan'; '1e400'; '9223372036854775808'; 'a\0b'; '²'
        'The quick brown fox jumps over a dog'; 'http://u@Ex.com:80/a/b.txt?q=1#f'; '<a>&amp'""",
    "numeral": "'12'; '-7'; '0'; ' 42 '; '+5'; '007' ||| '1.50'; '1e3'; '٣'; ''; '1_0'; 'x'; '-0'",
    "date_text": """'2024-02-29'; '1999-12-31'; '2023-1-5'; '1970-01-01' ||| '2023-02-29'; ''
        '2024-03-10T02:30:00'; '0001-01-01'; '20240229'; '2021-11-07 01:30:00+05:30'""",
    "json_text": r"""'{"a": 1, "b": [1, 2.5, null]}'; '{"a": {"b": "é"}}'; '[1, "a", true]'
        '{"a": "\\u00e9"}' ||| '7'; '"a"'; '{'; 'null'; '[NaN, 1e999, -0]'; '{"a": 1, "a": 2}'""",
    "bytes": r"b''; b'a'; b'abc'; b'12'; b'YQ=='; b' a b ' ||| b'\xc3\xa9'; b'\xff\0'; b'\xe6\x97'",
    "ints": """[3]; [1, 2, 3]; [5, -1, 5, 2]; [0, 0]; [9, 8, 7, 1, 16, 8, 24] ||| []; [1, None]
        [2**63 - 1, 1, -2**63]; [2**53 + 1, 2**31]""",
    "floats": """[1.5]; [0.1, 0.2, 0.3]; [2.0, -1.0, 2.0]; [4.0, 0.5, -3.25, 1e-3] ||| []
        [1e100, 1.0, -1e100]; [1.0, nan, 0.5]; [0.0, -0.0]; [inf, -inf]; [1.0, None]""",
    "strs": """['a']; ['b', 'a', 'b']; ['é', '', 'zz', 'é']; ['12', '7']; ['the', 'Cat', 'sat']
        ||| []; ['a', None]; ['😀', 'ß', 'Z', 'ﬁ']""",
    "grid": "[[1, 2], [3, 4]]; [[5], [6, 7, 8]]; [[0, 1, 2]] ||| []; [[]]; [[1], None]",
    "pair": "(1, 'a'); (0, ''); (-5, 'é'); (1, 'b') ||| (None, 'a'); (2**62, None)",
    "tuple": "(1, 2); (3,); (2, 1, 2); (0, -4, 7) ||| ()",
    "dict": """{'a': 1}; {'b': 2, 'a': 2, 'é': -1}; {'12': 0, '': 5, 'a': 3} ||| {}; {'a': None}""",
    "counter": "Counter('abca'); Counter({'é': 2, 'a': -1}) ||| Counter()",
    "defaultdict": "defaultdict(int, a=1); defaultdict(int)",
    "ordereddict": "OrderedDict(b=1, a=2) ||| OrderedDict()",
    "set": "{1}; {1, 2, 3}; {8, 0, 16, -1} ||| set(); {2**61, 1, -2}",
    "str_set": "{'a'}; {'a', 'b', 'é', 'the'} ||| set()",
    "frozenset": "frozenset([1, 9]); frozenset([2]) ||| frozenset()",
    "row": """Row(id=1, name='a', score=0.5); Row(id=-4, name='é b', score=2.0)
        ||| Row(id=None, name=None, score=None); Row(id=2**62, name='', score=nan)""",
    "namedtuple": "Point(1, 2); Point(-3, 0)",
    "date": """date(2024, 2, 29); date(1999, 12, 31); date(2021, 1, 3)
        ||| date(1, 1, 1); date(9999, 12, 31)""",
    "datetime": """datetime.datetime(2024, 2, 29, 13, 5, 9); datetime.datetime(1970, 1, 1)
        datetime.datetime(1999, 12, 31, 23, 59, 59, 999999) ||| datetime.datetime.max
        datetime.datetime(2021, 11, 7, 1, 30, fold=1); datetime.datetime(2024, 3, 10, 2, 30)
        datetime.datetime(2020, 6, 1, tzinfo=UTC)""",
    "time": "datetime.time(0, 0); datetime.time(13, 5, 9, 120) ||| datetime.time(1, tzinfo=UTC)",
    "timedelta": """timedelta(1); timedelta(hours=-5); timedelta(45, 7, 500) ||| timedelta(0)
        timedelta(microseconds=-1); timedelta(10**6)""",
    "timezone": "UTC; datetime.timezone(timedelta(hours=5, minutes=30))",
    "decimal": """Decimal('19.99'); Decimal('-0.005'); Decimal('2.50'); Decimal(3); Decimal('0.01')
        ||| Decimal('0.00'); Decimal('-0'); Decimal('1E+3'); Decimal('9' * 28); Decimal('1E-20')""",
    "uuid": "uuid.NAMESPACE_DNS; uuid.UUID(int=5)",
    "ndarray": """np.array([1.0, 2.5, -3.0]); np.array([4, 0, 7]); np.array([0.1, 0.2, 0.3])
        np.array([0.1, 2, 3], np.float32) ||| np.array([]); np.array([nan, 1.0, inf])
        np.array([True, False, True]); np.array([[1.0, 2, 3], [4, 5, 6]]); np.arange(11) / 7""",
    "np_bool": "np.True_; np.False_",
    "np_int32": "np.int32(3); np.int32(-7) ||| np.int32(2**31 - 1)",
    "np_int64": "np.int64(2); np.int64(0) ||| np.int64(-2**63)",
    "np_float32": "np.float32(0.1); np.float32(-2) ||| np.float32(3e38)",
    "np_float64": "np.float64(2.5); np.float64(-0.1) ||| np.float64(nan)",
    "dense_vector": "Vectors.dense([1.0, 0.0, -2.5]); Vectors.dense([0.1, 0.2, 0.3])",
    "sparse_vector": "Vectors.sparse(3, [0, 2], [1.5, -1.0]); Vectors.sparse(3, [], [])",
    "number": "1; 0; -2; 1.0; 2.5; True; False; 7 ||| -0.0; nan; 2**53 + 1; 2.0**53; 2**63 - 1",
    "any": "1; 0; 2.5; 'a'; '12'; ''; True; None; [1, 2]; (1, 'a'); {'a': 1} ||| []; 1.0; b'a'",
}
# These are never parameters: the compiler needs a constant, or the kind has no encoding.
_CONSTANT_SAMPLES = {
    "type": "int; float; str; bool; list",
    "dtype": "float; int; np.float32; np.int32; np.float64; bool",
    "pattern": "WORD; PAIR",
    "regex": r"""r'\d+'; r'\s+'; r'[^a-z]'; r'(\w)(\w)?'; r'^a|c$'; r'\b'; r'(?i)[é-ü]|S'; ','
        r'(a|ab)(c|bc)*'; r'.*?(\d)'; r'(?<=a).'; r'(.)\1'; r'x*'; r'\W{1,2}'""",
    "match": "PAIR.search('-a12 b'); PAIR.search('É')",
    "hash": "hashlib.md5(b'a'); hashlib.sha256()",
    "dict_keys": "CODES.keys()",
    "dict_values": "CODES.values()",
    "dict_items": "CODES.items()",
    "function": "abs; clamp; operator.neg; require_positive",
    "iterator": "iter(PRIMES); count_down(3)",
    "deque": "deque([1, 2]); deque(PRIMES, maxlen=3)",
    "interval": "Interval(1); Interval(-2, 5)",
    "int_source": "PRIMES; range(3)",
    "str_source": "NAMES; 'aé'",
    "int_spec": "'d'; '5d'; '03'; 'x'; '#b'; ','; '+'; '<4'; '*^7_'; '.1f'; 'e'",
    "float_spec": "'.2f'; '8.3f'; '.0f'; 'g'; '.3e'; ',.1f'; '.1%'; '+08.2f'; '.3'; 'z.1f'; ''",
    "str_spec": "'>6'; '.2'; 'é^7'; '<3s'; ''",
    "date_format": "'%Y-%m-%d'; '%d/%m/%y %H:%M'; '%a %b %j'; '%Y%m%d'; '%G-%V %I%p'; '%S.%f%z'",
    "exception": """ValueError; TypeError; KeyError; IndexError; ZeroDivisionError; LookupError
        ArithmeticError; AttributeError; RangeError; Exception; OverflowError; StopIteration""",
}


def _split_samples(text):
    return [sample.strip() for sample in text.replace("\n", ";").split(";") if sample.strip()]


# By type, the ordinary samples and the edge samples.
SAMPLES = {
    name: tuple(map(_split_samples, text.partition("|||")[::2]))
    for name, text in (_SAMPLES | _CONSTANT_SAMPLES).items()
}
PARAMETER_TYPES = frozenset(_SAMPLES)


def draw_sample(rng, type_name, edge_rate):
    ordinary, edges = SAMPLES[type_name]
    return rng.choice(edges if edges and rng.random() < edge_rate else ordinary)


@cache
def get_globals():
    namespace = {"__name__": __name__}
    exec(_GLOBALS_SOURCE, namespace)
    return namespace


@cache
def _compile_sample(text):
    return compile(text, "<sample>", "eval")


def evaluate_sample(text):
    """Returns a new object on each call, so that a function may change it."""
    return eval(_compile_sample(text), get_globals())


def define_function(source):
    """Returns the function `udf` that `source` defines."""
    namespace = {}
    exec(compile(source, "udf.py", "exec"), get_globals(), namespace)
    return namespace["udf"]
