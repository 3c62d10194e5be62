"""The public exceptions. Each holds only a message, so Spark can pickle it between processes."""


class IodcError(Exception):
    """The base class of every error that this package raises."""


class KernelError(IodcError):
    """A kernel's source, signature or binding cannot be used."""


class CompileError(KernelError):
    """The compiler rejected a kernel or a program. The message is the compiler's own."""

    region_name = ""  # the region of a hybrid that caused it, if only one did


class ColumnError(IodcError):
    """A column does not match the kernel's parameter, or cannot be read with Spark's semantics."""


class RecordError(IodcError):
    """A kernel or a program failed on a record, or produced an invalid result."""


class ProgramError(IodcError):
    """A program's manifest, input or output cannot be used."""


class SettingError(IodcError):
    """A setting is unknown or has an invalid value."""


class ResourceError(IodcError):
    """The host lacks a resource: a compiler, memory, or a scratch directory."""


class ReservationSpentError(IodcError):
    """A trial or a build used all the time that the savings account reserved for it."""


class StoreError(IodcError):
    """The store cannot be read or written."""


class WrongResultError(IodcError):
    """An audit found that rows already returned were computed by an incorrect build."""


class ColocationError(IodcError):
    """A service or a batch job cannot be monitored, paused or measured."""


class LaunchError(ColocationError):
    """A batch command cannot be started. `exit_status` is what a shell would return."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{program} cannot be run: {error.strerror}.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126
