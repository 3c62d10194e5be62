"""Writes the units of a build in which tables replace decision trees."""

from collections.abc import Sequence
from functools import partial

from iodc_spark.codegen.trees.c_rewriter import HEADER, rewrite_unit
from iodc_spark.model.kernel_spec import CXX_SUFFIXES
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.commands import BuildCommandRunner


def write_table_units(runner: BuildCommandRunner, units: Sequence[str]) -> list[str]:
    """Returns `units`, with each C file replaced by its preprocessed and rewritten copy."""
    paths = list(units)
    for index, unit in enumerate(units):
        if unit.endswith(CXX_SUFFIXES):
            continue
        path = runner.build_directory / f"iodc_tables{index}.c"
        subprocess_runner.write_source(path, f'#include <{HEADER}>\n#include "{unit}"\n')
        text = runner.run_forked(partial(rewrite_unit, runner.preprocess_unit(str(path))))
        runner.commands.pop()  # the recorded build starts from the rewritten unit, which is kept
        path.unlink()
        subprocess_runner.write_source(path.with_suffix(".i"), text)
        paths[index] = str(path.with_suffix(".i"))
    return paths
