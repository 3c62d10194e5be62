"""Computes features of product reviews for a classifier."""

import re
import string
import sys
from collections import Counter

from pyspark.sql import SparkSession
from pyspark.sql.functions import expr, udf
from pyspark.sql.types import ArrayType, DoubleType, IntegerType, LongType, StringType

STOP_WORDS = {"the", "a", "and", "of", "to", "in", "is", "it", "for", "was", "with", "this", "that"}
SUFFIXES = ("ization", "ing", "edly", "ed", "ly", "ies", "es", "s")
SENTIMENT = {"great": 3, "love": 3, "good": 2, "happy": 2, "recommend": 2, "fast": 1, "easy": 1}
SENTIMENT |= {"bad": -2, "broken": -3, "late": -1, "disappointed": -3, "refund": -2}


def split_words(text):
    text = re.sub(r"https?://\S+", " ", text.lower())
    words = (word.strip(string.punctuation) for word in text.split())
    return [word for word in words if word]


def stem_word(word):
    for suffix in SUFFIXES:
        if word.endswith(suffix) and len(word) - len(suffix) >= 3:
            return word[: -len(suffix)]
    return word


def count_syllables(word):
    count, was_vowel = 0, False
    for letter in word:
        is_vowel = letter in "aeiouy"
        if is_vowel and not was_vowel:
            count += 1
        was_vowel = is_vowel
    return max(count - word.endswith("e"), 1)


def find_keywords(text):
    if text is None:
        return []
    stems = [stem_word(word) for word in split_words(text) if word not in STOP_WORDS]
    return [stem for stem, _ in Counter(stems).most_common(3)]


def score_readability(text):
    words = split_words(text or "")
    if not words:
        return None
    sentence_count = max(len(re.findall(r"[.!?]+", text)), 1)
    syllable_count = sum(count_syllables(word) for word in words)
    return 206.835 - 1.015 * len(words) / sentence_count - 84.6 * syllable_count / len(words)


def score_sentiment(text):
    score, is_negated = 0, False
    for word in split_words(text or ""):
        value = SENTIMENT.get(word, 0)
        score += -value if is_negated else value
        is_negated = word in ("not", "never", "don't")
    return score


def compute_fingerprint(text):
    """Returns the minimum hash of any five consecutive characters, to find near-duplicates."""
    text, minimum = " ".join(split_words(text or "")), 2**32
    for start in range(len(text) - 4):
        value = 0
        for letter in text[start : start + 5]:
            value = (value * 31 + ord(letter)) % 4294967291
        minimum = min(minimum, value)
    return minimum


def main():
    spark = SparkSession.builder.appName("text features").getOrCreate()
    spark.udf.register("readability", udf(score_readability, DoubleType()))
    reviews = spark.read.parquet(sys.argv[1])
    features = reviews.select(
        "id",
        udf(find_keywords, ArrayType(StringType()))("text").alias("keywords"),
        expr("readability(text)").alias("readability"),
        udf(score_sentiment, IntegerType())("text").alias("sentiment"),
        udf(compute_fingerprint, LongType())("text").alias("fingerprint"),
        udf(lambda text: len(text) if text else 0, IntegerType())("text").alias("length"),
        udf(lambda name: name and name.strip().title())("author").alias("author"),
    )
    features.write.parquet(sys.argv[2])


if __name__ == "__main__":
    main()
