"""The process of `iodc run`: it forwards signals to the program, and exits as that does."""

import os
lazy import resource
lazy from collections.abc import Callable, Mapping
lazy from typing import NoReturn

from iodc_spark.programs.launcher import ProcessLauncher
from iodc_spark.system.raw_signal import signal

_JOB_CONTROL_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_FORWARDED_SIGNALS = (
    signal.valid_signals() - _JOB_CONTROL_SIGNALS - {signal.SIGKILL, signal.SIGSTOP}
)
# A terminal sends these to the whole group, so the program has received them already.
_TERMINAL_SIGNALS = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}


class SignalProxy(ProcessLauncher):
    """A launcher for a process that has no other work, so it can take over its signals."""

    owns_sink = False
    kills_child_on_exit = True

    def __init__(self) -> None:
        super().__init__(None, None, None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def _make_environment(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """Returns the original environment, since Python has changed the locale in its own."""
        with open("/proc/self/environ", "rb", buffering=0) as file:
            pairs = os.fsdecode(file.read()).split("\0")
        return {**dict(pair.split("=", 1) for pair in pairs if "=" in pair[1:]), **variables}

    def _wait_for_child(
        self, pid: int, command: list[str], on_start: Callable[[], None] | None
    ) -> tuple[int, resource.struct_rusage]:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        try:
            if on_start:
                on_start()  # its threads inherit the mask, and so leave the signals to this one
            while not (wait_result := os.wait4(pid, os.WNOHANG))[0]:
                info = signal.sigwaitinfo(_FORWARDED_SIGNALS)
                is_from_terminal = info.si_code > 0 and info.si_signo in _TERMINAL_SIGNALS
                if info.si_signo != signal.SIGCHLD and not is_from_terminal and info.si_pid != pid:
                    self.forwarded_signals.add(info.si_signo)
                    os.kill(pid, info.si_signo)
            # Signals that came after the program ended are discarded.
            while signal.sigtimedwait(_FORWARDED_SIGNALS, 0):
                pass
            return wait_result[1:]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def exit_with_status(status: int) -> NoReturn:
    """Exits with `status` or, if that is negative, dies of the same signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the useful one
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)
