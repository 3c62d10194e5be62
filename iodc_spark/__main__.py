"""The `iodc` command, which is also `python -m iodc_spark`."""

import sys

lazy from iodc_spark.cli.commands.run import run_if_simple
lazy from iodc_spark.cli.main import main as command


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run_if_simple(sys.argv[2:])
    command(prog_name="iodc")


if __name__ == "__main__":
    main()
