"""Prices the orders since a date, and summarizes them by region.

input   id, region string, discount decimal (nullable),
        items array<struct<sku string, quantity int, unit_price decimal(10,2)>>,
        in a directory day=DATE for each day
output  region, orders, revenue, largest: the largest totals, padded with zeros
"""

from datetime import date, timedelta
from decimal import Decimal

import common
import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

import iodc_spark as iodc

FIRST_DAY, DAY_COUNT = date(2026, 1, 1), 30
REGIONS = pa.array(["north", "south", "east", "west"])
DISCOUNTS = pa.array([None, None, Decimal("0.050"), Decimal("0.125"), Decimal("0.333")])
SKUS = pa.array(f"SKU-{number:04}" for number in range(5000))
PRICES = pa.array((Decimal(99 + 37 * number) / 100 for number in range(5000)), pa.decimal128(10, 2))

parser = common.create_parser(__doc__, languages=["c"])
parser.add_argument(
    "--since", type=date.fromisoformat, default=date(2026, 1, 24), help="the first day to include"
)
parser.add_argument(
    "--top",
    type=common.parse_positive_int,
    default=3,
    help="how many of the largest totals to keep",
)


def generate_orders(rng, row_count):
    offsets = np.concatenate([[0], np.cumsum(rng.integers(1, 9, row_count))]).astype(np.int32)
    products = rng.integers(len(SKUS), size=offsets[-1])
    quantities = rng.integers(1, 6, offsets[-1], np.int32)
    items = pa.StructArray.from_arrays(
        [SKUS.take(products), quantities, PRICES.take(products)], ["sku", "quantity", "unit_price"]
    )
    return {
        "region": REGIONS.take(rng.integers(len(REGIONS), size=row_count)),
        "discount": DISCOUNTS.take(rng.integers(len(DISCOUNTS), size=row_count)),
        "items": pa.ListArray.from_arrays(offsets, items),
    }


def generate_input(args):
    common.check_path_is_new(args.input)
    for index in range(DAY_COUNT):
        first_id, end_id = (args.generate * n // DAY_COUNT for n in (index, index + 1))
        path = f"{args.input}/day={FIRST_DAY + timedelta(index)}"
        common.write_generated_input(path, end_id - first_id, args.seed, generate_orders, first_id)


def run_job(spark, args):
    source = common.JOBS_DIRECTORY / "orders.c"
    price_order = iodc.kernel(source, "price_order", returns="decimal(18,2)")
    keep_largest = iodc.kernel(source, "keep_largest", returns="array<decimal(18,2)>").bind(
        largest=iodc.State(args.top, merge="merge_largest", identity=0)
    )
    orders = common.read_input(spark, args).filter(F.col("day") >= args.since)
    totals = price_order.map(orders, "items", "discount", into="total", keep=["region"])
    totals.groupBy("region").agg(
        F.count("*").alias("orders"),
        F.sum("total").alias("revenue"),
        keep_largest("total").alias("largest"),
    ).write.parquet(args.output)


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
