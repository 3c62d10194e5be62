"""Parses web server logs, labels browsers, anonymizes visitors and writes the page views."""

import hashlib
import re
import sys
from datetime import UTC, datetime
from urllib.parse import parse_qs, unquote, urlparse

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.appName("clean logs").getOrCreate()

LOG_PATTERN = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+) [^"]*" (\d{3}) (\S+)')
SALT = "2f9c1e"
BROWSERS = [("Edg/", "Edge"), ("Chrome/", "Chrome"), ("Firefox/", "Firefox"), ("Safari/", "Safari")]


@F.udf("struct<ip: string, time: string, method: string, path: string, status: int, size: long>")
def parse_line(line):
    match = LOG_PATTERN.match(line or "")
    if not match:
        return None
    ip, time, method, path, status, size = match.groups()
    return ip, time, method, path, int(status), 0 if size == "-" else int(size)


@F.udf("timestamp")
def parse_time(text):
    try:
        return datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
    except TypeError, ValueError:
        return None


@F.udf
def normalize_path(path):
    if path is None:
        return None
    path = unquote(urlparse(path).path).lower().rstrip("/")
    return re.sub(r"\d+", ":id", path) or "/"


@F.udf
def get_campaign(referrer):
    if not referrer:
        return None
    query = parse_qs(urlparse(referrer).query)
    return query.get("utm_campaign", [None])[0]


@F.udf
def anonymize_visitor(ip, agent):
    return hashlib.sha256(f"{SALT}|{ip}|{agent}".encode()).hexdigest()[:16]


@F.udf
def detect_browser(agent):
    if not agent:
        return "unknown"
    if re.search(r"bot|crawl|spider|curl", agent, re.IGNORECASE):
        return "crawler"
    for marker, name in BROWSERS:
        if marker in agent:
            return name
    return "other"


@F.udf("boolean")
def is_error(status):
    return status is not None and status >= 400


logs = spark.read.parquet(sys.argv[1]).withColumn("request", parse_line("line"))
views = logs.select(
    "id",
    parse_time("request.time").alias("time"),
    normalize_path("request.path").alias("page"),
    get_campaign("referrer").alias("campaign"),
    anonymize_visitor("request.ip", "agent").alias("visitor"),
    detect_browser("agent").alias("browser"),
    is_error("request.status").alias("is_error"),
    "request.size",
)
views.write.parquet(sys.argv[2])
