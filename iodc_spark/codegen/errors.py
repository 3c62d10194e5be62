"""The error that the C front end, the passes and the SIMD emitter raise."""


class VectorizationError(Exception):
    """The kernel cannot be vectorized. The message gives the file, the line and the reason."""

    region_name = ""  # the region of a hybrid that caused it

    def __init__(self, message: str) -> None:
        super().__init__(escape_surrogates(message))


def escape_surrogates(message: str) -> str:
    """Returns `message` in a JSON-encodable form. It may quote source bytes that are not UTF-8."""
    return message.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
