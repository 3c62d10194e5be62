"""Adds distances, cells and zones to taxi trips. Its UDFs precede the session, so are pickled."""

import math
import sys

from pyspark.sql import SparkSession
from pyspark.sql.functions import udf
from pyspark.sql.types import DoubleType, StringType

BASE32 = "0123456789bcdefghjkmnpqrstuvwxyz"


def create_zone(latitude, longitude, radius):
    """Returns an irregular polygon around a point, in place of a shapefile's."""
    angles = [2 * math.pi * index / 24 for index in range(24)]
    radii = [radius * (1 + 0.25 * math.sin(5 * angle)) for angle in angles]
    return [
        (latitude + each * math.sin(angle), longitude + each * math.cos(angle))
        for angle, each in zip(angles, radii, strict=True)
    ]


ZONES = {
    f"zone {row}{column}": create_zone(40.6 + 0.09 * row, -74.1 + 0.11 * column, 0.05)
    for row in range(3)
    for column in range(4)
}


@udf(DoubleType())
def compute_distance(latitude1, longitude1, latitude2, longitude2):
    if None in (latitude1, longitude1, latitude2, longitude2):
        return None
    phi1, phi2 = math.radians(latitude1), math.radians(latitude2)
    half_phi, half_lambda = (phi2 - phi1) / 2, math.radians(longitude2 - longitude1) / 2
    chord = math.sin(half_phi) ** 2 + math.cos(phi1) * math.cos(phi2) * math.sin(half_lambda) ** 2
    return round(2 * 6371.0 * math.asin(math.sqrt(chord)), 3)


@udf(StringType())
def encode_geohash(latitude, longitude):
    if latitude is None or longitude is None:
        return None
    intervals, values = [[-180.0, 180.0], [-90.0, 90.0]], (longitude, latitude)
    code, bits = "", 0
    for index in range(35):
        interval = intervals[index % 2]
        middle = (interval[0] + interval[1]) / 2
        is_upper = values[index % 2] >= middle
        interval[0 if is_upper else 1] = middle
        bits = bits * 2 + is_upper
        if index % 5 == 4:
            code, bits = code + BASE32[bits], 0
    return code


def is_inside(latitude, longitude, polygon):
    inside = False
    y1, x1 = polygon[-1]
    for y2, x2 in polygon:
        if (y1 > latitude) != (y2 > latitude):
            inside ^= longitude < x1 + (latitude - y1) * (x2 - x1) / (y2 - y1)
        y1, x1 = y2, x2
    return inside


@udf(StringType())
def find_zone(latitude, longitude):
    if latitude is not None and longitude is not None:
        for name, polygon in ZONES.items():
            if is_inside(latitude, longitude, polygon):
                return name
    return None


@udf(StringType())
def get_fare_band(fare):
    if fare is None:
        return "unknown"
    return "low" if fare < 15 else "medium" if fare < 50 else "high"


if __name__ == "__main__":
    spark = SparkSession.builder.appName("enrich trips").getOrCreate()
    pickup, dropoff = ("pickup_lat", "pickup_lon"), ("dropoff_lat", "dropoff_lon")
    trips = spark.read.parquet(sys.argv[1]).select(
        "id",
        compute_distance(*pickup, *dropoff).alias("km"),
        encode_geohash(*pickup).alias("pickup_cell"),
        encode_geohash(*dropoff).alias("dropoff_cell"),
        find_zone(*pickup).alias("pickup_zone"),
        find_zone(*dropoff).alias("dropoff_zone"),
        get_fare_band("fare").alias("fare_band"),
    )
    trips.write.parquet(sys.argv[2])
