"""Seeded columns, each with a few percent of nulls, and of non-ASCII text and bad values."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.pandas.types import to_arrow_type

NULL_SHARE, BAD_VALUE_SHARE, NON_ASCII_SHARE = 0.03, 0.02, 0.05

_BAD_STRINGS = ("", " ", "N/A", "null", "-", "???", "unknown", "нет данных")
_FIRST_NAMES = (
    "James Mary Robert Patricia John Jennifer Michael Linda Wei Priya Ahmed Olga Christopher Ana",
    "José Zoë Søren Łukasz François Дмитрий 美咲 İpek",
)
_LAST_NAMES = (
    "Smith Johnson Williams Brown Garcia Miller Davis Rodriguez O'Brien Chen Patel Kowalski Lee",
    "Müller Nuñez Åberg Dvořák Иванов 田中 Weiß Nguyễn",
)
_CITIES = ("London Paris Berlin Chicago Mumbai Toronto Sydney Madrid", "Zürich Kraków 東京 Malmö")
_WORDS = (
    "the the the a a and and of to to in is it for was with this that not but I The Great product"
    " delivery service quality price really would recommend again arrived late broken works well,"
    " good. bad! love customer support order shipping fast never always 10 2024 don't it's (very)"
    " battery screen size colour returned refund happy disappointed easy setup money. time, OK",
    "café naïve größe très спасибо 很好 👍 señor €20 “great”",
)
_HOSTS = ("www.example.com", "shop.Example.org", "news.example.net:8080", "m.example.co.uk")
_USER_AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/{0}.0.0.0 Safari/537.36",
    "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/{0}.0.0.0 Mobile Safari/537.36",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/{0}.0.0.0 Safari/537.36 Edg/{0}.0.0.0",
    "Mozilla/5.0 (X11; Linux x86_64; rv:{0}.0) Gecko/20100101 Firefox/{0}.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15"
    " (KHTML, like Gecko) Version/17.4 Mobile/15E{0} Safari/604.1",
    "Mozilla/5.0 (compatible; ExampleBot/2.{0}; +https://www.example.com/bot.html)",
)
_VOCABULARIES = {
    texts: [text.split() for text in texts]
    for texts in (_FIRST_NAMES, _LAST_NAMES, _CITIES, _WORDS)
}


@dataclass(frozen=True)
class Column:
    """An Arrow type, a generator of ordinary values, and the bad values to mix in."""

    type: pa.DataType
    generate_value: Callable[[Random], object]
    bad_values: Sequence[object] = ()

    def generate_array(self, rng, row_count):
        def generate_row():
            draw = rng.random()
            if draw < NULL_SHARE:
                return None
            if draw < NULL_SHARE + BAD_VALUE_SHARE and self.bad_values:
                return rng.choice(self.bad_values)
            return self.generate_value(rng)

        return pa.array([generate_row() for _ in range(row_count)], self.type)


def create_uniform_column(low, high, bad_values=()):
    return Column(pa.float64(), lambda rng: rng.uniform(low, high), bad_values)


def _create_string_column(generate_value, *bad_values):
    return Column(pa.string(), generate_value, (*_BAD_STRINGS, *bad_values))


def _create_list_column(item_type, generate_item, min_length, max_length):
    def generate_list(rng):
        return [generate_item(rng) for _ in range(rng.randint(min_length, max_length))]

    return Column(pa.list_(item_type), generate_list, [[]] if min_length < max_length else ())


def _choose_word(rng, texts, non_ascii_share=NON_ASCII_SHARE):
    """`texts` has the ASCII words, and the others."""
    return rng.choice(_VOCABULARIES[texts][rng.random() < non_ascii_share])


def _generate_name(rng):
    names = [_choose_word(rng, _FIRST_NAMES) for _ in range(rng.choice((1, 1, 1, 2)))]
    name = " ".join([*names, _choose_word(rng, _LAST_NAMES)])
    return rng.choice((name, name, name, name.upper(), name.lower(), f" {name}  "))


def _generate_email(rng):
    user = f"{_choose_word(rng, _FIRST_NAMES)}.{_choose_word(rng, _LAST_NAMES)}{rng.randrange(100)}"
    return f"{user}@{rng.choice(('example.com', 'mail.example.org', 'Example.co.uk'))}"


def _generate_path(rng):
    section = rng.choice(("products", "search", "blog/2026", "api/v2/orders"))
    return f"/{section}/{_choose_word(rng, _CITIES).lower()}-{rng.randrange(100_000)}"


def _generate_url(rng):
    query = rng.choice(("", "?page=2", "?utm_source=mail&utm_campaign=sale{}&ref=home"))
    path = _generate_path(rng) + query.format(rng.randrange(50))
    return f"{rng.choice(('https', 'https', 'http'))}://{rng.choice(_HOSTS)}{path}"


def _generate_phone(rng):
    template = rng.choice(("({}) {}-{}", "{}-{}-{}", "+1 {} {} {}", "{}{}{}", "{}.{}.{}"))
    return template.format(rng.randint(200, 999), rng.randint(200, 999), rng.randint(1000, 9999))


def _generate_ip_address(rng):
    return ".".join(map(str, rng.randbytes(4)))


def _generate_timestamp(rng):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(3 * 365 * 86_400))


def _generate_log_line(rng):
    time = f"{_generate_timestamp(rng):%d/%b/%Y:%H:%M:%S %z}"
    request = f"{rng.choice(('GET', 'GET', 'POST'))} {_generate_path(rng)} HTTP/1.1"
    status = rng.choice((200, 200, 200, 200, 304, 404, 500))
    size = "-" if status == 304 else rng.randrange(50_000)
    return f'{_generate_ip_address(rng)} - - [{time}] "{request}" {status} {size}'


def _generate_text(rng):
    words = [_choose_word(rng, _WORDS, NON_ASCII_SHARE / 10) for _ in range(rng.randint(5, 35))]
    for _ in range(rng.randrange(3)):
        words.insert(rng.randrange(len(words)), f"#{_choose_word(rng, _CITIES)}")
    return " ".join([*words, _generate_url(rng)] if rng.random() < 0.2 else words)


def _generate_date_text(rng):
    date_format = rng.choices(("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"), (7, 2, 1))[0]
    return _generate_timestamp(rng).strftime(date_format)


def _generate_amount(rng):
    return round(rng.lognormvariate(4, 2), 2)


def _generate_sku(rng):
    return f"SKU-{rng.randrange(21_000):05d}"


def _generate_event(rng):
    event = {
        "id": rng.randrange(10**9),
        "type": rng.choice(("click", "view", "purchase")),
        "user": {"name": _generate_name(rng), "city": _choose_word(rng, _CITIES)},
        "amount": _generate_amount(rng),
        "tags": [_choose_word(rng, _WORDS) for _ in range(rng.randrange(4))],
        "is_mobile": rng.random() < 0.6,
    }
    return json.dumps(event, ensure_ascii=rng.random() < 0.5)


def _generate_address(rng):
    street = f"{rng.randint(1, 400)} {_choose_word(rng, _LAST_NAMES)} Street "
    return street, _choose_word(rng, _CITIES), f"{rng.randrange(100_000):05d}"


def _generate_scores(rng):
    return {f"category-{index}": rng.random() for index in rng.sample(range(37), rng.randint(1, 8))}


def _generate_probability(rng):
    probability = rng.random()
    return {"type": 1, "values": [1 - probability, probability]}


def _generate_cash_flows(rng):
    investment = rng.uniform(1000, 100_000)
    return [-investment, *(investment * rng.uniform(0.05, 0.3) for _ in range(rng.randint(8, 24)))]


def _generate_account_number(rng):
    return rng.choice(("", " ", "-")).join(f"{rng.randrange(10_000):04d}" for _ in range(4))


NAME = _create_string_column(_generate_name)
EMAIL = _create_string_column(_generate_email, "john@", "a@b@example.com", "john at example.com")
URL = _create_string_column(_generate_url, "example.com", "/index.html")
PHONE = _create_string_column(_generate_phone, "555-0100", "\uff15\uff15\uff15-0100")
USER_AGENT = _create_string_column(
    lambda rng: rng.choice(_USER_AGENTS).format(rng.randint(100, 140)), "curl/8.5.0"
)
IP_ADDRESS = _create_string_column(_generate_ip_address, "2001:db8::1", "192.0.2")
LOG_LINE = _create_string_column(_generate_log_line, '192.0.2.1 - - [01/Jan/2026] "-" 408 -')
TEXT = _create_string_column(_generate_text)
TIMESTAMP_TEXT = _create_string_column(
    lambda rng: f"{_generate_timestamp(rng):%F %T}", "2025-02-30 10:00:00", "2025-01-01"
)
DATE_TEXT = _create_string_column(_generate_date_text, "0000-00-00", "31/02/2025")
EVENT_JSON = _create_string_column(_generate_event, '{"id": 1, "user": {"na', '{"user": null}')
COUNTRY_CODE = _create_string_column(
    lambda rng: rng.choice(("US", "US", "us", "GB", "DE", "de ", "FR", "CI", "TR", "JP", "NL"))
)
SKU = _create_string_column(_generate_sku)
PRICE_TEXT = _create_string_column(lambda rng: f"${_generate_amount(rng):,.2f}", "12,50 €", "free")
ACCOUNT_NUMBER = _create_string_column(_generate_account_number, "****-****-****-1234")

AMOUNT = Column(pa.float64(), _generate_amount, (-1.0, 0.0, math.nan))
QUANTITY = Column(pa.int32(), lambda rng: rng.randint(1, 60), (0, -1))
PRICE = Column(pa.decimal128(12, 2), lambda rng: Decimal(rng.randrange(10**6)) / 100, [Decimal(0)])
DATE = Column(pa.date32(), lambda rng: _generate_timestamp(rng).date())
TIMESTAMP = Column(pa.timestamp("us", "UTC"), _generate_timestamp, [datetime.fromtimestamp(0, UTC)])
LATITUDE = create_uniform_column(36, 60, [0.0])
LONGITUDE = create_uniform_column(-5, 25, [0.0])
LOAN_MONTHS = Column(pa.int32(), lambda rng: rng.choice((36, 60, 120, 240, 360, 360)), [0])

ADDRESS = Column(
    pa.struct(dict.fromkeys(("street", "city", "postcode"), pa.string())),
    _generate_address,
    [(None, "Paris", None), ("", "", "")],
)
ORDER_ITEMS = _create_list_column(
    pa.struct({"sku": pa.string(), "price": pa.float64(), "quantity": pa.int32()}),
    lambda rng: (_generate_sku(rng), _generate_amount(rng), rng.randint(1, 5)),
    1,
    6,
)
SCORES = Column(pa.map_(pa.string(), pa.float64()), _generate_scores, [{}])
TAGS = _create_list_column(
    pa.string(), lambda rng: None if rng.random() < NULL_SHARE else _choose_word(rng, _WORDS), 1, 10
)
PROBABILITY = Column(to_arrow_type(VectorUDT()), _generate_probability)
EMBEDDING = _create_list_column(pa.float64(), Random.gauss, 16, 16)
READINGS = _create_list_column(pa.float64(), lambda rng: rng.gauss(20, 3), 12, 36)
CASH_FLOWS = Column(pa.list_(pa.float64()), _generate_cash_flows, ([], [100.0, 100.0], [-5.0]))
ITEM_IDS = _create_list_column(pa.int64(), lambda rng: rng.randrange(1_000_000), 10, 50)
