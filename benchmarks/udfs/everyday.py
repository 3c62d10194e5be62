"""Short UDFs of the kinds that ETL jobs have. None of them is written for the compiler."""

import hashlib
import json
import math
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from urllib.parse import urlparse

import numpy as np

EMAIL_PATTERN = re.compile(r"^[\w.+-]+@[\w-]+(\.[\w-]+)*\.[a-zA-Z]{2,}$")
LOG_PATTERN = re.compile(
    r'^(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+) \S+" (\d{3}) (\d+|-)',
)
STOP_WORDS = {
    *("a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "from", "has", "i", "in"),
    *("is", "it", "not", "of", "on", "or", "that", "the", "this", "to", "was", "were", "with"),
}
COUNTRY_NAMES = {
    "US": "United States",
    "GB": "United Kingdom",
    "DE": "Germany",
    "FR": "France",
    "CI": "Côte d'Ivoire",
    "TR": "Türkiye",
    "JP": "Japan",
    "BR": "Brazil",
    "IN": "India",
}
# The size of a table that a job would collect and broadcast.
PRODUCTS = {
    f"SKU-{index:05d}": {"category": f"category-{index % 37}", "price": 0.25 * (index % 800) + 0.99}
    for index in range(20_000)
}
SALT = "pepper-2027"


def label_amount(amount):
    if amount is None:
        return "unknown"
    if amount < 10:
        return "low"
    if amount < 100:
        return "medium"
    if amount < 1000:
        return "high"
    return "very high"


def clean_name(name):
    if name is None:
        return None
    return name.strip().lower().replace(" ", "_")


def format_full_name(name):
    if not name:
        return None
    parts = [part.capitalize() for part in name.split()]
    if len(parts) < 2:
        return " ".join(parts)
    return f"{parts[-1]}, {' '.join(parts[:-1])}"


def get_domain(url):
    try:
        host = url.split("/")[2].lower()
    except AttributeError, IndexError:
        return None
    return host.removeprefix("www.").split(":")[0]


def get_campaign(url):
    if not url:
        return None
    for pair in urlparse(url).query.split("&"):
        key, _, value = pair.partition("=")
        if key == "utm_campaign":
            return value
    return None


def is_valid_email(email):
    return email is not None and EMAIL_PATTERN.match(email.strip()) is not None


def mask_email(email):
    if not email or "@" not in email:
        return None
    user, domain = email.split("@", 1)
    return user[:2] + "*" * (len(user) - 2) + "@" + domain


def normalize_phone(phone):
    if phone is None:
        return None
    digits = "".join(c for c in phone if c.isdigit())
    if len(digits) == 11 and digits.startswith("1"):
        digits = digits[1:]
    if len(digits) != 10:
        return None
    return f"({digits[:3]}) {digits[3:6]}-{digits[6:]}"


def detect_browser(user_agent):
    if not user_agent:
        return "Unknown"
    agent = user_agent.lower()
    if any(token in agent for token in ("bot", "spider", "crawl")):
        return "Bot"
    if "edg/" in agent:
        return "Edge"
    if "chrome" in agent:
        return "Chrome"
    if "firefox" in agent:
        return "Firefox"
    if "safari" in agent:
        return "Safari"
    return "Other"


def parse_log_line(line):
    match = LOG_PATTERN.search(line or "")
    if not match:
        return None
    host, time, method, path, status, size = match.groups()
    return host, time, method, path, int(status), 0 if size == "-" else int(size)


def convert_ip_address(address):
    try:
        a, b, c, d = map(int, address.split("."))
    except AttributeError, ValueError:
        return None
    return (a << 24) + (b << 16) + (c << 8) + d


def clean_text(text):
    if text is None:
        return ""
    text = re.sub(r"https?://\S+", "", text.lower())
    text = re.sub(r"[^\w\s]", " ", text)
    return re.sub(r"\s+", " ", text).strip()


def extract_hashtags(text):
    return [tag.lower() for tag in re.findall(r"#(\w+)", text)] if text else []


def remove_stop_words(text):
    if text is None:
        return []
    return [word for word in text.lower().split() if word not in STOP_WORDS]


def count_words(text):
    counts = {}
    for word in (text or "").lower().split():
        counts[word] = counts.get(word, 0) + 1
    return counts


def get_weekday(text):
    try:
        return datetime.strptime(text, "%Y-%m-%d %H:%M:%S").strftime("%A")
    except TypeError, ValueError:
        return None


def parse_date(text):
    if not text:
        return None
    for date_format in ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"):
        try:
            return datetime.strptime(text.strip(), date_format).date()
        except ValueError:
            continue
    return None


def compute_due_date(order_date, days):
    if order_date is None or days is None:
        return None
    due_date = order_date + timedelta(days=days)
    if due_date.weekday() >= 5:
        due_date += timedelta(days=7 - due_date.weekday())
    return due_date.strftime("%d/%m/%Y")


def get_day_part(timestamp):
    if timestamp is None:
        return None
    if 6 <= timestamp.hour < 12:
        return "morning"
    if 12 <= timestamp.hour < 18:
        return "afternoon"
    return "evening" if timestamp.hour >= 18 else "night"


def compute_hours_between(start, end):
    if start is None or end is None:
        return None
    return round((end - start).total_seconds() / 3600, 2)


def extract_city(payload):
    try:
        return json.loads(payload).get("user", {}).get("city")
    except Exception:
        return None


def hash_email(email):
    if email is None:
        return None
    return hashlib.sha256((SALT + email.strip().lower()).encode("utf-8")).hexdigest()


def get_country_name(code):
    return COUNTRY_NAMES.get(code.strip().upper(), "Other") if code else None


def compute_line_total(sku, quantity):
    product = PRODUCTS.get(sku)
    if product is None or quantity is None:
        return None
    return product["price"] * quantity


def format_price(amount, country):
    if amount is None:
        return "n/a"
    symbol = "€" if country in ("DE", "FR") else "$"
    return f"{symbol}{amount:,.2f}"


def parse_price(text):
    try:
        return float(text.replace("$", "").replace(",", ""))
    except AttributeError, ValueError:
        return None


def compute_haversine(lat1, lon1, lat2, lon2):
    if None in (lat1, lon1, lat2, lon2):
        return None
    lat1, lon1, lat2, lon2 = map(math.radians, [lat1, lon1, lat2, lon2])
    a = (
        math.sin((lat2 - lat1) / 2) ** 2
        + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6371 * math.asin(math.sqrt(a))


def add_tax(price):
    if price is None:
        return None
    return (price * Decimal("1.19")).quantize(Decimal("0.01"), rounding=ROUND_HALF_UP)


def format_address(address):
    if address is None:
        return None
    parts = [address.street, address.city, address["postcode"]]
    return ", ".join(part.strip() for part in parts if part)


def summarize_order(items):
    if not items:
        return None
    total = sum(item.price * item.quantity for item in items)
    return {
        "total": round(total, 2),
        "item_count": len(items),
        "top_sku": max(items, key=lambda item: item.price).sku,
    }


def find_top_category(scores):
    return max(scores, key=scores.get) if scores else None


def normalize_tags(tags):
    if tags is None:
        return None
    return sorted({tag.strip().lower() for tag in tags if tag})


def get_positive_probability(probability):
    return float(probability[1]) if probability is not None else None


def compute_cosine_similarity(a, b):
    if a is None or b is None:
        return None
    a, b = np.array(a), np.array(b)
    norm = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.dot(a, b) / norm) if norm else 0.0


def count_outliers(readings):
    if not readings:
        return 0
    values = np.array(readings)
    return int(np.sum(np.abs(values - values.mean()) > 2 * values.std()))
