"""What a Python driver passes to the hook in its workers, through their environment."""

import msgspec

from iodc_spark.model.framing import ListenerAddress


class DriverInfo(msgspec.Struct, frozen=True):
    """It stays the same throughout an application, since Spark starts new workers if it changes.

    Attributes:
        environment_conf: the settings from the driver's environment variables.
        startup_conf: those of the SparkContext, for tasks that have no session's.
    """

    app_id: str
    app_name: str
    address: ListenerAddress | None
    environment_conf: dict[str, str]
    startup_conf: dict[str, str]
