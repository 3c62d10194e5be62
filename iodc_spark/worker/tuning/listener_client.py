"""A worker's connection to the master. It never blocks a batch, and never raises."""

import socket
import time
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial

import msgspec

from iodc_spark.model import framing
from iodc_spark.model.messages import Plan, Report, RunRequest
from iodc_spark.model.settings import Settings
from iodc_spark.system.logging_setup import warn_once

Exchange = Callable[[Report], Plan]
_TIMEOUT_SECONDS = 2.0
_MAX_RETRY_SECONDS = 60.0


def exchange_with_listener(address: framing.ListenerAddress, report: Report) -> Plan:
    """Sends `report` over a new connection, and returns the listener's response."""
    request = framing.encode_frame(address.key, msgspec.json.encode(report))
    with socket.create_connection((address.host, address.port), _TIMEOUT_SECONDS) as connection:
        connection.sendall(request)
        with connection.makefile("rb") as response:
            if not (header := response.read(framing.HEADER_BYTES)):
                raise ConnectionError("the connection was closed without an answer")
            body = response.read(framing.read_body_size(header))
    framing.verify_frame(address.key, header, body, request[: framing.HEADER_BYTES])
    return msgspec.json.decode(body, type=Plan)


def _exchange_or_open(
    find_address: Callable[[], framing.ListenerAddress], request: RunRequest, report: Report
) -> Plan:
    """Exchanges `report`, and does so again with `request` if the master does not know the run."""
    address = find_address()
    plan = exchange_with_listener(address, report)
    if plan.is_run_unknown:
        plan = exchange_with_listener(address, msgspec.structs.replace(report, run_request=request))
    return plan


def find_master_address(settings: Settings) -> framing.ListenerAddress:
    """Returns the address of the `master` setting, with the key from this host's secret file."""
    assert settings.master
    key = framing.read_master_key(settings.master_secret_file)
    return framing.ListenerAddress(*settings.master, key)


class ListenerClient:
    """Sends reports in a background thread, with exponential backoff after a failure."""

    def __init__(self, exchange: Exchange | None, in_process: bool = False) -> None:
        """With no `exchange`, the master is unreachable. If `in_process`, no thread is used."""
        self._exchange, self._in_process = exchange, in_process
        self.responses: deque[tuple[Report, Plan, float]] = deque()  # with the time of arrival
        self.failure_count = 0 if exchange else 1  # consecutive
        self.error = ""
        self.is_only_channel = False  # no accumulator carries closing reports
        self._retry_time = 0.0
        # The thread is kept: on a busy host, starting one makes the task wait for the scheduler.
        self._executor = futures.ThreadPoolExecutor(1, "iodc-listener-client")
        self._latest: futures.Future[None] | None = None

    @classmethod
    def from_address(
        cls, address: framing.ListenerAddress | None, request: RunRequest | None = None
    ) -> ListenerClient:
        """Returns a client of the driver's listener, if it has one. `request` opens the run."""
        if address and request:
            return cls(partial(_exchange_or_open, lambda: address, request))
        return cls(partial(exchange_with_listener, address) if address else None)

    @classmethod
    def from_settings(cls, settings: Settings, request: RunRequest) -> ListenerClient:
        """Returns a client of the `iodc master` that `settings` name."""
        client = cls(partial(_exchange_or_open, partial(find_master_address, settings), request))
        client.is_only_channel = True
        return client

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def post_report(self, report: Report, is_urgent: bool = False) -> None:
        """Starts an exchange, whose result appears in `responses`. `is_urgent` skips backoff."""
        if self._exchange is None or (time.monotonic() < self._retry_time and not is_urgent):
            return
        if self._in_process:
            self._send_report(self._exchange, report)
            return
        if self._latest:
            self._latest.cancel()  # if it is still queued, since `report` has all of its totals
        try:
            self._latest = self._executor.submit(self._send_report, self._exchange, report)
        except RuntimeError as error:  # no memory for a thread
            self._record_failure(error)

    def wait_for_response(self, timeout: float = 3 * _TIMEOUT_SECONDS) -> bool:
        """Waits for the latest exchange, and returns whether the master responded."""
        if self._latest:
            with suppress(TimeoutError, futures.CancelledError):
                self._latest.result(timeout)
        return not self.is_busy and not self.failure_count

    def _send_report(self, exchange: Exchange, report: Report) -> None:
        try:
            self.responses.append((report, exchange(report), time.monotonic()))
            self.failure_count = 0
        except Exception as error:
            self._record_failure(error)

    def _record_failure(self, error: Exception) -> None:
        self.failure_count += 1
        if self.is_only_channel and self.failure_count == 1:  # no driver would learn of it
            warn_once(f"The master cannot be reached, so nothing is tuned or logged: {error}")
        self.error = str(error)[:200] or type(error).__name__
        delay = min(2 ** min(self.failure_count, 8) / 4, _MAX_RETRY_SECONDS)
        self._retry_time = time.monotonic() + delay
