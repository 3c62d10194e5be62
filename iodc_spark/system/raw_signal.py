"""`signal` with plain integers, since its enumerations take milliseconds to import."""

__all__ = ["signal"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal
