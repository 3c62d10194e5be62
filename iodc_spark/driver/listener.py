"""The driver's listener, through which a winner reaches tasks that are already running."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec
from cachetools import FIFOCache

from iodc_spark.model import framing
from iodc_spark.model.messages import Plan, Report
from iodc_spark.system.logging_setup import logger

_MESSAGE_TIMEOUT_SECONDS = 5.0
# With the cap on a message's size, this bounds the memory that unauthenticated peers can use.
_MAX_CONNECTIONS = 256
# A burst waits in the kernel's queue and is taken a few at a time, so none is evicted unread.
_BACKLOG, _ACCEPT_BATCH_SIZE = 4096, 16
# An older message that is replayed gets a response, and changes nothing.
_MAX_SEEN_HEADERS = 8192


class Listener:
    """A TCP server, in its own thread, that answers each authenticated report with a plan."""

    def __init__(
        self,
        bind_host: str,
        advertised_host: str,
        port: int,
        exchange: Callable[[Report], Plan],
        log_refusal: Callable[[str], None],
        key: bytes | None = None,
    ) -> None:
        """Raises `OSError` if it cannot bind. `log_refusal` is called once for each cause."""
        family = socket.AF_INET6 if ":" in bind_host else socket.AF_INET
        server = socket.create_server(
            (bind_host.strip("[]"), port), family=family, backlog=_BACKLOG
        )
        key = key or secrets.token_bytes(32)
        self.address = framing.ListenerAddress(
            advertised_host.strip("[]"), server.getsockname()[1], key
        )
        self._exchange, self._log_refusal = exchange, log_refusal
        self._refusal_causes: set[str] = set()
        self._seen_headers = FIFOCache[bytes, None](_MAX_SEEN_HEADERS)
        self._connections: dict[asyncio.StreamWriter, None] = {}
        self._loop = asyncio.new_event_loop()
        self._is_stopped = asyncio.Event()
        self._thread = threading.Thread(
            target=asyncio.run,
            args=(self._serve_until_stopped(server),),
            kwargs={"loop_factory": lambda: self._loop},
            name="iodc-listener",
            daemon=True,
        )
        self._thread.start()

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._is_stopped.set)
        self._thread.join(1)

    async def _serve_until_stopped(self, listening: socket.socket) -> None:
        server = await asyncio.start_server(
            self._handle_connection, sock=listening, backlog=_ACCEPT_BATCH_SIZE
        )
        listening.listen(_BACKLOG)
        await self._is_stopped.wait()
        server.close()

    async def _handle_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if len(self._connections) >= _MAX_CONNECTIONS:  # so idle peers cannot block others
            oldest = next(iter(self._connections))
            del self._connections[oldest]
            oldest.close()
        self._connections[writer] = None
        try:
            async with asyncio.timeout(_MESSAGE_TIMEOUT_SECONDS):
                header = await reader.readexactly(framing.HEADER_BYTES)
                body = await reader.readexactly(framing.read_body_size(header))
                framing.verify_frame(self.address.key, header, body)
                self._reject_replay(header)
                plan = self._exchange(msgspec.json.decode(body, type=Report))
                writer.write(
                    framing.encode_frame(self.address.key, msgspec.json.encode(plan), header)
                )
                await writer.drain()
        except TimeoutError:
            self._record_refusal("a message came too slowly")
        except EOFError, OSError, asyncio.CancelledError:
            pass  # the worker went away, or we are closing
        except Exception as error:
            logger.debug("listener fault", exc_info=True)
            self._record_refusal(str(error)[:200])
        finally:
            self._connections.pop(writer, None)
            writer.close()

    def _reject_replay(self, header: bytes) -> None:
        if header in self._seen_headers:
            raise ValueError("a message was a replay of an earlier one")
        self._seen_headers[header] = None

    def _record_refusal(self, cause: str) -> None:
        if cause not in self._refusal_causes and len(self._refusal_causes) < 16:
            self._refusal_causes.add(cause)
            self._log_refusal(f"the listener dropped a connection: {cause}")
