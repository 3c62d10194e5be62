"""Each UDF of the benchmark, with its return type and its input columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import pyarrow as pa

import iodc_spark as iodc
from benchmarks.udfs import data, everyday, loops
from benchmarks.udfs.data import create_uniform_column

BATCH_ROW_COUNT = 10_000  # Spark's default for an Arrow-optimized UDF
_MAX_DISTINCT_BATCHES = 5  # later batches repeat these, since generating a row takes microseconds


@dataclass(frozen=True)
class Case:
    group: str
    function: Callable[..., object]
    return_type: str
    columns: Sequence[data.Column]

    @property
    def name(self):
        return self.function.__name__

    def create_kernel(self):
        return iodc.udf(self.function, self.return_type)

    def generate_table(self, seed, row_count):
        """Returns `row_count` rows, in chunks of `BATCH_ROW_COUNT`."""
        rng, batches = Random(seed), []
        for index, begin in enumerate(range(0, row_count, BATCH_ROW_COUNT)):
            size = min(BATCH_ROW_COUNT, row_count - begin)
            if index < _MAX_DISTINCT_BATCHES:
                arrays = [column.generate_array(rng, size) for column in self.columns]
                batches.append(pa.record_batch(arrays, [f"_{i}" for i in range(len(arrays))]))
            else:
                batches.append(batches[index - _MAX_DISTINCT_BATCHES].slice(0, size))
        return pa.Table.from_batches(batches)


_LOG_FIELDS = "struct<host:string,time:string,method:string,path:string,status:int,size:bigint>"
_POSITION = data.LATITUDE, data.LONGITUDE
_STOCK_PRICE = create_uniform_column(60, 140)
_DEFINITIONS = {
    "everyday": [
        (everyday.label_amount, "string", data.AMOUNT),
        (everyday.clean_name, "string", data.NAME),
        (everyday.format_full_name, "string", data.NAME),
        (everyday.get_domain, "string", data.URL),
        (everyday.get_campaign, "string", data.URL),
        (everyday.is_valid_email, "boolean", data.EMAIL),
        (everyday.mask_email, "string", data.EMAIL),
        (everyday.normalize_phone, "string", data.PHONE),
        (everyday.detect_browser, "string", data.USER_AGENT),
        (everyday.parse_log_line, _LOG_FIELDS, data.LOG_LINE),
        (everyday.convert_ip_address, "bigint", data.IP_ADDRESS),
        (everyday.clean_text, "string", data.TEXT),
        (everyday.extract_hashtags, "array<string>", data.TEXT),
        (everyday.remove_stop_words, "array<string>", data.TEXT),
        (everyday.count_words, "map<string,int>", data.TEXT),
        (everyday.get_weekday, "string", data.TIMESTAMP_TEXT),
        (everyday.parse_date, "date", data.DATE_TEXT),
        (everyday.compute_due_date, "string", data.DATE, data.QUANTITY),
        (everyday.get_day_part, "string", data.TIMESTAMP),
        (everyday.compute_hours_between, "double", data.TIMESTAMP, data.TIMESTAMP),
        (everyday.extract_city, "string", data.EVENT_JSON),
        (everyday.hash_email, "string", data.EMAIL),
        (everyday.get_country_name, "string", data.COUNTRY_CODE),
        (everyday.compute_line_total, "double", data.SKU, data.QUANTITY),
        (everyday.format_price, "string", data.AMOUNT, data.COUNTRY_CODE),
        (everyday.parse_price, "double", data.PRICE_TEXT),
        (everyday.compute_haversine, "double", *_POSITION, *_POSITION),
        (everyday.add_tax, "decimal(12,2)", data.PRICE),
        (everyday.format_address, "string", data.ADDRESS),
        (
            everyday.summarize_order,
            "struct<total:double,item_count:int,top_sku:string>",
            data.ORDER_ITEMS,
        ),
        (everyday.find_top_category, "string", data.SCORES),
        (everyday.normalize_tags, "array<string>", data.TAGS),
        (everyday.get_positive_probability, "double", data.PROBABILITY),
        (everyday.compute_cosine_similarity, "double", data.EMBEDDING, data.EMBEDDING),
        (everyday.count_outliers, "int", data.READINGS),
    ],
    "loops": [
        (loops.encode_geohash, "string", *_POSITION),
        (loops.compute_edit_distance, "int", data.NAME, data.NAME),
        (loops.compute_jaro_winkler, "double", data.NAME, data.NAME),
        (loops.compute_lcs_length, "int", data.EMAIL, data.EMAIL),
        (
            loops.compute_escape_time,
            "int",
            create_uniform_column(-2, 0.6),
            create_uniform_column(-1.2, 1.2),
        ),
        (loops.compute_irr, "double", data.CASH_FLOWS),
        (
            loops.compute_total_interest,
            "double",
            create_uniform_column(5000, 500_000, [0.0]),
            create_uniform_column(0.01, 0.12, [0.0]),
            data.LOAN_MONTHS,
        ),
        (
            loops.price_american_put,
            "double",
            _STOCK_PRICE,
            _STOCK_PRICE,
            create_uniform_column(0.1, 0.6, [0.0]),
        ),
        (loops.find_nearest_centroid, "int", data.EMBEDDING),
        (loops.is_in_polygon, "boolean", *_POSITION),
        (loops.compute_minhash, "array<bigint>", data.ITEM_IDS),
        (loops.compute_fnv_bucket, "int", data.URL),
        (loops.is_luhn_valid, "boolean", data.ACCOUNT_NUMBER),
    ],
}
GROUPS = tuple(_DEFINITIONS)
CASES = {
    function.__name__: Case(group, function, return_type, columns)
    for group, definitions in _DEFINITIONS.items()
    for function, return_type, *columns in definitions
}
