"""The background tuner's process, which starts with its state directory's lock held."""

import gc
import logging
import os
import sys
from pathlib import Path

from iodc_spark.programs.state_directory import LOCK_DESCRIPTOR, StateDirectory


class _NoticeHandler(logging.Handler):
    """Saves warnings for the next production run to print."""

    def __init__(self, state_directory: StateDirectory) -> None:
        super().__init__(logging.WARNING)
        self._state_directory = state_directory

    def emit(self, record: logging.LogRecord) -> None:
        self._state_directory.add_notice(record.getMessage())


class _PandasBlocker:
    """Hides pandas, which pyarrow would import to recognize its types, at twice the start-up."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the background tuner does not use pandas", name=name)


def main() -> None:
    # A reader of a pipe that the run inherited would otherwise wait for this process to end.
    os.closerange(LOCK_DESCRIPTOR + 1, os.sysconf("SC_OPEN_MAX"))
    os.nice(19)
    state_directory = StateDirectory(Path(sys.argv[1]))
    os.chdir(state_directory.path)
    logging.getLogger().addHandler(_NoticeHandler(state_directory))
    environment = dict(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's threads spin as they start
    sys.meta_path.insert(0, _PandasBlocker())
    gc.disable()
    from iodc_spark.programs.background_tuner import run_tuner

    gc.freeze()
    gc.enable()
    os.environ.pop("OPENBLAS_NUM_THREADS")
    os.environ.update(environment)
    try:
        run_tuner(state_directory)
    except Exception as error:
        state_directory.add_notice(
            f"tuning stopped ({error}); see {state_directory.path / 'tuner.log'}"
        )
        raise
    os._exit(0)  # everything has been written, and the budget would not see the teardown's cost


main()
