"""Compiles functions that use the parts of the container library that are written in Python."""

import collections
import copy
import hashlib
import heapq
import hmac
import uuid

import pytest

from tests.python.differential import check_function

TEXTS = ["the cat and the hat and é", "b a c a b a", "one", "", None]
TEMPLATE = {"words": [], "count": 0}


def sort_words(text):
    words = text.split()
    by_size = sorted(set(words), key=len, reverse=True)
    longest = heapq.nlargest(2, words, key=len), heapq.nsmallest(len(words) - 1, words)
    words.sort(key=lambda word: (words.count(word), word[-1]))  # the list is empty meanwhile
    return by_size, longest, words, sorted(w.upper() for w in words)


def sort_with_failing_key(text):
    words = text.split()
    try:
        words.sort(key=lambda word: word[1], reverse=True)
    except IndexError:
        words.append("unsorted")
    return words


def group_words(text):
    groups, sizes = collections.defaultdict(list), collections.defaultdict(int, {"a": 5})
    for word in text.split():
        groups[len(word)].append(word)
        sizes[word[0]] += len(word)
    counts = collections.Counter(text.split())
    counts.update(["extra"])
    pairs = dict(f"{word}={word[0]}".split("=") for word in counts)
    return groups, sizes, counts.total(), list(counts.elements()), counts.most_common(2), pairs


def fill_template(text):
    result = copy.deepcopy(TEMPLATE)
    result["words"].extend(text.split())
    result["words"] += text[:2]
    result.update(count=len(text))
    return result


def sign_text(text):
    data = text.encode()
    return (
        hmac.new(b"key", data, hashlib.sha256).hexdigest(),
        hmac.new(data, digestmod="md5").digest(),
        str(uuid.uuid5(uuid.NAMESPACE_DNS, text)),
    )


@pytest.mark.parametrize(
    "function", [sort_words, sort_with_failing_key, group_words, fill_template, sign_text]
)
def test_function_matches_the_interpreter(function):
    check_function(function, TEXTS)
