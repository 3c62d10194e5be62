"""Reads a service's progress counter from a file or from a Prometheus endpoint."""

import http.client
import math
import os
import time
import urllib.request
from abc import ABC, abstractmethod
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from iodc_spark.errors import ColocationError
from iodc_spark.model.redaction import redact_text, redact_uri

_TAIL_BYTES = 256
_MAX_RESPONSE_BYTES = 16 << 20
_SCRAPE_TIMEOUT_SECONDS = 1.0
_STARTUP_TIMEOUT_SECONDS = 2.0


class ServiceMetric(ABC):
    """A progress counter. It must be readable at start-up; a later error only makes it idle."""

    poll_seconds = 0.01
    name: str
    last_error = ""

    @abstractmethod
    def _read_counter(self) -> float: ...

    def read(self) -> float | None:
        """Returns the counter's value, or sets `last_error` and returns None."""
        try:
            if not math.isfinite(value := self._read_counter()):
                raise ValueError(f"its value is {value}")
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.last_error = getattr(error, "strerror", None) or redact_text(str(error))[:200]
            return None
        self.last_error = ""
        return value

    def wait_until_readable(self) -> None:
        """Retries briefly, as the service may be starting or between two writes, then raises."""
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while self.read() is None:
            if time.monotonic() > deadline:
                raise ColocationError(
                    f"The progress of {self.name} cannot be read: {self.last_error}."
                )
            time.sleep(self.poll_seconds)


class FileCounter(ServiceMetric):
    """The last token of a text file, which the service may overwrite, replace or append to."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)

    def _read_counter(self) -> float:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not block
        try:
            offset = max(os.fstat(descriptor).st_size - _TAIL_BYTES, 0)
            tail = os.pread(descriptor, _TAIL_BYTES, offset)
        finally:
            os.close(descriptor)
        try:
            return float(tail.rstrip(b"\0").split()[-1])
        except ValueError, IndexError:
            raise ValueError("the file does not end with a number") from None


class PrometheusCounter(ServiceMetric):
    """The sum of the series that match `selector`, such as `requests_total{code="200"}`."""

    poll_seconds = 0.025

    def __init__(self, url: str, selector: str) -> None:
        self._url, self.name = url, f"{selector} at {redact_uri(url)}"
        scheme, _, remainder = url.partition("://")
        if scheme not in ("http", "https") or "@" in remainder.partition("/")[0]:
            raise ColocationError(
                f"{redact_uri(url)} must start with http:// or https://, and contain no user name."
            )
        try:
            (self._selector,) = _parse_samples(f"{selector} 0")
        except ValueError, IndexError:
            raise ColocationError(
                f'{selector!r} is not a metric. Write a name, or name{{label="value"}}.'
            ) from None
        # The service is on this host, so proxy settings are ignored.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def _read_counter(self) -> float:
        with self._opener.open(self._url, timeout=_SCRAPE_TIMEOUT_SECONDS) as response:
            body = response.read(_MAX_RESPONSE_BYTES + 1)
        if len(body) > _MAX_RESPONSE_BYTES:
            raise ValueError(f"the response exceeds {_MAX_RESPONSE_BYTES >> 20} MiB")
        name, labels = self._selector.name, self._selector.labels.items()
        # Parsing the whole response would take longer than a phase.
        lines = map(str.strip, body.decode("utf-8-sig").split("\n"))
        values = [
            sample.value
            for sample in _parse_samples("\n".join(line for line in lines if line.startswith(name)))
            if sample.name == name and labels <= sample.labels.items()
        ]
        if not values:
            raise ValueError("the response has no such series")
        return sum(values)


def _parse_samples(text: str) -> list[Sample]:
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
