"""Connects iodc_spark to PySpark in jobs that never import it, if `spark.iodc.udfs` is set.

Every Python process imports this module, through `iodc_spark_hook.pth`, so it imports only what
the interpreter has already loaded. A `.start` file would also load `pkgutil` and `re`, which take
ten times as long as all of this.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

SETTING = "spark.iodc.udfs"
# What a Python driver tells its workers. Unlike a local property, it stays out of the event log.
DRIVER_VARIABLE = "PYSPARK_IODC_DRIVER"
DISABLED_VALUE = "off"  # its value, once the driver has warned that the hook cannot be used
ACCUMULATOR_ID = -0x10DC  # Spark reserves no such id, and ignores one that the driver lacks
# The hook relies on private functions of PySpark, which change between minor versions.
SPARK_VERSION = "4.3"
_MAX_ENVIRONMENT_COUNT = 1000

_warnings: set[str] = set()
_environments: list[Any] = []  # of the UDFs that were created while the setting was off


def install_finder() -> None:
    """Has some of PySpark's modules patched when they are imported."""
    if _PatchingFinder not in sys.meta_path:
        sys.meta_path.insert(0, _PatchingFinder)


def is_installed() -> bool:
    """Returns whether PySpark was imported after `install_finder`."""
    task_context = getattr(sys.modules.get("pyspark.taskcontext"), "TaskContext", None)
    return getattr(getattr(task_context, "_setTaskContext", None), "__module__", "") == __name__


def check_spark_version() -> None:
    """Raises `RuntimeError` unless the imported PySpark has the version that the hook knows."""
    version = str(sys.modules["pyspark"].__version__)
    if not version.startswith(f"{SPARK_VERSION}."):
        raise RuntimeError(f"the hook supports Spark {SPARK_VERSION}, and this is {version}")


def warn_of_failure(error: BaseException) -> None:
    """Says once that UDFs run as in stock Spark. A worker says it through its driver if it can."""
    is_own_error = type(error) is RuntimeError or type(error).__module__ == "iodc_spark.errors"
    cause = str(error) if is_own_error else f"{type(error).__name__}: {error}"
    message = f"Python UDFs run as in stock Spark, despite {SETTING}: {cause}"
    if os.environ.get(DRIVER_VARIABLE):
        send_to_driver(message)
    else:
        print_warning(message)


def print_warning(message: str) -> None:
    """Prints `message` once. It does not use the package's logger, which may be what failed."""
    if message not in _warnings:
        _warnings.add(message)
        print(f"WARNING iodc: {message}", file=sys.stderr)


def send_to_driver(message: str | bytes) -> None:
    """Adds a warning, or an encoded report, to the current task's accumulator updates."""
    from pyspark.accumulators import AddingAccumulatorParam, _deserialize_accumulator

    empty: Any = []
    _deserialize_accumulator(ACCUMULATOR_ID, empty, AddingAccumulatorParam(empty)).add([message])


def _is_set(value: str | None) -> bool:
    """An invalid value counts as set, so that the package can say what is wrong with it."""
    text = os.environ.get("IODC_UDFS", "") if value is None else value
    return text.strip().lower() not in ("", "false")


def _is_set_for_task(context: Any) -> bool:
    value, driver = context.getLocalProperty(SETTING), os.environ.get(DRIVER_VARIABLE)
    # An action on an RDD has no session settings, so the driver's may apply.
    return driver != DISABLED_VALUE and (_is_set(value) or (value is None and bool(driver)))


def _patch_task_context(module: Any) -> None:
    """Reaches the worker through its caller, since without a daemon it is never imported."""
    set_task_context = module.TaskContext._setTaskContext.__func__

    def set_and_patch_worker(cls: type, context: Any) -> None:
        set_task_context(cls, context)
        if context is not None and _is_set_for_task(context):
            worker = sys._getframe(1).f_globals
            for name in ("read_udfs", "read_udtf"):
                if name in worker and worker[name].__module__ != __name__:
                    worker[name] = _wrap_reader(worker[name], context.get)

    module.TaskContext._setTaskContext = classmethod(set_and_patch_worker)


def _wrap_reader(read_stock: Callable[..., Any], get_context: Callable[[], Any]) -> Any:
    def read_functions(*arguments: Any, **keywords: Any) -> Any:
        reader = None
        try:
            if _is_set_for_task(get_context()):
                check_spark_version()
                from iodc_spark.spark.hook.worker import create_reader

                reader = create_reader(read_stock, *arguments, **keywords)
        except Exception as error:
            warn_of_failure(error)
        return reader() if reader else read_stock(*arguments, **keywords)

    return read_functions


def _start_driver(context: Any, value: str | None) -> None:
    """Starts the application's master if `value` is set, and tells the UDFs where it is."""
    if not _is_set(value):
        return
    try:
        check_spark_version()
        from iodc_spark.spark.hook.driver import start_master

        description = start_master(context)
    except Exception as error:
        warn_of_failure(error)
        description = DISABLED_VALUE
    context.environment[DRIVER_VARIABLE] = description
    for environment in _environments:
        environment.put(DRIVER_VARIABLE, description)
    if description != DISABLED_VALUE:
        _environments.clear()


def _read_session_setting() -> str | None:
    sessions = sys.modules["pyspark.sql.session"].SparkSession
    session = sessions._activeSession or sessions._instantiatedSession
    value: str | None = session.conf.get(SETTING, None) if session else "false"
    return value


def _patch_udf(module: Any) -> None:
    wrap_function = module._wrap_function

    def start_and_wrap_function(context: Any, *arguments: Any, **keywords: Any) -> Any:
        _call_safely(lambda: _start_driver(context, _read_session_setting()))
        function = wrap_function(context, *arguments, **keywords)
        if context.environment.get(DRIVER_VARIABLE, DISABLED_VALUE) == DISABLED_VALUE:
            _call_safely(lambda: _environments.append(function.envVars()), is_silent=True)
            del _environments[:-_MAX_ENVIRONMENT_COUNT]
        return function

    module._wrap_function = start_and_wrap_function


def _patch_conf(module: Any) -> None:
    from functools import wraps

    set_value = module.RuntimeConfig.set

    @wraps(set_value)
    def set_and_start(self: Any, key: str, value: Any) -> None:
        set_value(self, key, value)
        if key == SETTING:
            context = sys.modules["pyspark"].SparkContext._active_spark_context
            _call_safely(lambda: _start_driver(context, str(value)))

    module.RuntimeConfig.set = set_and_start


def _patch_context(module: Any) -> None:
    initialize_context = module.SparkContext._initialize_context

    def import_and_initialize(self: Any, conf: Any) -> Any:
        """Imports the master while the JVM starts, when no code of the job can be importing."""
        from threading import Thread

        if not _is_set(self._conf.get(SETTING)) or self._conf.get("spark.iodc.master"):
            return initialize_context(self, conf)
        arguments = (lambda: __import__("iodc_spark.spark.application"), True)
        (thread := Thread(target=_call_safely, args=arguments, daemon=True)).start()
        try:
            return initialize_context(self, conf)
        finally:
            thread.join()

    module.SparkContext._initialize_context = import_and_initialize


def _call_safely(function: Callable[[], object], is_silent: bool = False) -> None:
    try:
        function()
    except Exception as error:
        if not is_silent:
            warn_of_failure(error)


_PATCHES = {
    "pyspark.core.context": _patch_context,
    "pyspark.sql.conf": _patch_conf,
    "pyspark.sql.udf": _patch_udf,
    "pyspark.taskcontext": _patch_task_context,
}


class _PatchingFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _PATCHES:
            # Only later finders, since an earlier one may have called this one in the same way.
            for finder in sys.meta_path[sys.meta_path.index(_PatchingFinder) + 1 :]:
                if spec := finder.find_spec(name, path, target):
                    loader: Any = _PatchingLoader(spec.loader)
                    spec.loader = loader
                    return spec
        return None


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # Another version may lack what is patched. It gets a warning only if the setting is on.
        _call_safely(lambda: _PATCHES[module.__name__](module), is_silent=True)
