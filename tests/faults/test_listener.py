"""The listener given invalid messages, and jobs that cannot reach it."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.driver import listener as listener_module
from iodc_spark.driver.kernel_info import describe_kernel
from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.driver.tuning_run import ApplicationInfo, TuningRun
from iodc_spark.model import framing
from iodc_spark.model.messages import BuildUsage, Report
from iodc_spark.model.settings import read_settings
from iodc_spark.spark import application
from iodc_spark.tuning.policy import KernelPolicy
from iodc_spark.worker.tuning.listener_client import exchange_with_listener
from tests.faults.drivers import assert_correct_sum, override_settings
from tests.faults.kernels import (
    NATIVE,
    count_records,
    count_tuned_records,
    create_kernel,
    read_event_details,
)
from tests.support import wait_until, write_promotion


@pytest.fixture(scope="module")
def kernel_spec():
    return create_kernel().spec


@pytest.fixture
def tuning_run(kernel_spec) -> Iterator[TuningRun]:
    store_writer = StoreWriter(read_settings())
    yield TuningRun(
        describe_kernel(kernel_spec),
        KernelPolicy(),
        read_settings(),
        store_writer,
        ApplicationInfo("app", "name"),
    )
    store_writer.close()


@pytest.fixture
def listener_address(tuning_run: TuningRun):
    listener = listener_module.Listener(
        "127.0.0.1", "127.0.0.1", 0, tuning_run.exchange_report, tuning_run.log_warning
    )
    yield listener.address
    listener.close()


def make_report(sequence=1, sender="worker"):
    return Report(
        "run", sender, sequence, "class", "executor", usage=[BuildUsage({}, "", sequence)]
    )


def open_connection(listener_address):
    return socket.create_connection((listener_address.host, listener_address.port), 10)


def send_message(listener_address, message):
    """Returns the response to `message`, or b"" if the listener closes the connection."""
    with open_connection(listener_address) as connection, suppress(ConnectionError):
        connection.sendall(message)
        return connection.recv(4096)
    return b""


INVALID_MESSAGES = {
    "not signed": lambda key: framing.encode_frame(
        b"another key", msgspec.json.encode(make_report(99))
    ),
    "over the limit": lambda key: (framing.MAX_MESSAGE_BYTES + 1).to_bytes(4, "big") + bytes(32),
    "missing required field": lambda key: framing.encode_frame(key, b"{}"),
    "malformed": lambda key: framing.encode_frame(key, b"\x80\x04K\x01."),  # a pickle
}


@pytest.mark.parametrize("cause", INVALID_MESSAGES)
def test_an_invalid_message_is_rejected_and_logged_once(listener_address, cause):
    for _ in range(2):
        assert send_message(listener_address, INVALID_MESSAGES[cause](listener_address.key)) == b""
    assert exchange_with_listener(listener_address, make_report()).poll_seconds
    assert read_event_details("warning").count(cause) == 1
    assert count_records() == 1


def test_a_replayed_message_changes_nothing(listener_address):
    message = framing.encode_frame(listener_address.key, msgspec.json.encode(make_report(5)))
    assert send_message(listener_address, message)
    assert send_message(listener_address, message) == b""
    # An out-of-order report is ignored too.
    exchange_with_listener(listener_address, make_report(3))
    assert "replay" in read_event_details("warning")
    assert count_records() == 5


def test_slow_senders_do_not_block_other_workers(listener_address, monkeypatch):
    monkeypatch.setattr(listener_module, "_MESSAGE_TIMEOUT_SECONDS", 1.0)
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(open_connection(listener_address)).sendall(b"\0")
        assert exchange_with_listener(listener_address, make_report()).poll_seconds
        assert wait_until(lambda: "too slowly" in read_event_details("warning"))


def test_every_report_in_a_burst_gets_a_response(listener_address, tuning_run):
    with ExitStack() as stack:
        with tuning_run:  # Holds the master's lock, so the reports queue.
            connections = []
            for index in range(600):
                connections.append(
                    connection := stack.enter_context(open_connection(listener_address))
                )
                body = msgspec.json.encode(make_report(sender=str(index)))
                connection.sendall(framing.encode_frame(listener_address.key, body))
        assert all(connection.recv(1) for connection in connections)
    assert count_records() == 600
    # 200 reports a second at most.
    assert exchange_with_listener(listener_address, make_report()).poll_seconds >= 3


def test_a_worker_rejects_the_response_to_another_request(listener_address):
    stale_response = send_message(
        listener_address,
        framing.encode_frame(listener_address.key, msgspec.json.encode(make_report())),
    )
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        stale_address = replace(listener_address, port=server.getsockname()[1])
        future = pool.submit(exchange_with_listener, stale_address, make_report(2))
        with server.accept()[0] as connection, pytest.raises(ValueError, match="not signed"):
            connection.sendall(stale_response)
            future.result()


@given(st.binary(min_size=1, max_size=64), st.integers(0, 10**6), st.integers(1, 255))
def test_any_changed_byte_breaks_the_signature(body, index, xor_mask):
    message = bytearray(framing.encode_frame(b"key", body))
    framing.verify_frame(b"key", message[: framing.HEADER_BYTES], body)
    message[index % len(message)] ^= xor_mask
    with pytest.raises(ValueError, match="not signed"):
        framing.verify_frame(
            b"key", message[: framing.HEADER_BYTES], bytes(message[framing.HEADER_BYTES :])
        )


def test_a_job_that_cannot_reach_the_listener_uses_its_winner(
    spark, store, unresponsive_port, monkeypatch
):
    blocked_address = framing.ListenerAddress("127.0.0.1", unresponsive_port, b"key")
    monkeypatch.setattr(application.SparkDriver, "start_listener", lambda *_: blocked_address)
    kernel = create_kernel(spin_count=100_000)
    write_promotion(store, kernel, NATIVE)

    def is_warning_logged():
        assert_correct_sum(spark, kernel, 10_000)
        return "cannot reach the driver's listener (timed out)" in read_event_details("warning")

    with override_settings(spark, frozen=True):
        assert wait_until(is_warning_logged, 60)
    assert count_tuned_records() == count_records() > 0


def test_a_port_in_use_causes_only_a_warning(spark, unresponsive_port):
    with override_settings(spark, listener_port=unresponsive_port):
        assert_correct_sum(spark, create_kernel(), 1000)
    assert "cannot bind" in read_event_details("warning")
    assert count_records() == 1000


def test_a_fixed_port_is_used_until_the_application_ends(spark):
    with socket.create_server(("127.0.0.1", 0)) as server:
        listener_address = framing.ListenerAddress(*server.getsockname(), b"another key")
    with override_settings(spark, listener_port=listener_address.port):
        assert_correct_sum(spark, create_kernel(), 1000)
    with pytest.raises(ConnectionError, match="without an answer"):
        exchange_with_listener(listener_address, make_report())
    application.end_application(spark)
    assert "not signed" in read_event_details("warning")
    with pytest.raises(ConnectionRefusedError):
        open_connection(listener_address)
