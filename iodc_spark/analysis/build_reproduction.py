"""Reproduces a kernel's production build, from this host's build cache or from the log."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec
import pyarrow.compute as pc

from iodc_spark.analysis.kernel_summary import KernelSummary, LoggedSource
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.errors import KernelError, StoreError
from iodc_spark.model.combination import PROFILE, Combination
from iodc_spark.model.kernel_spec import CSource
from iodc_spark.toolchain.host import Host
from iodc_spark.toolchain.kernel_builder import GENERATED_UNIT_STEM, KernelBuild, KernelBuilder

_BUILD_DIRECTORY_VARIABLE = "$BUILD"


@dataclass(frozen=True)
class BuildReproduction:
    """A build on this host. `caveats` lists how it differs from production, if it does."""

    build: KernelBuild
    source_directory: Path
    caveats: list[str]

    @property
    def unit_path(self) -> Path:
        """The generated translation unit."""
        return next(Path(self.build.directory).glob(f"{GENERATED_UNIT_STEM}.*"))

    def format_script(self) -> str:
        """Returns a shell script that compiles the build.

        For a profile-guided build, the script omits the training run between the two compiles.
        """
        edited_paths = (*Path(self.build.directory).glob(each) for each in ("*.ll", "*.i"))
        input_paths = [self.unit_path, *edited_paths]
        setup = [
            "BUILD=$(mktemp -d)",
            f'cp {shlex.join(map(str, input_paths))} "$BUILD"',
            f"cd {shlex.quote(str(self.source_directory))}",
        ]
        commands = (" ".join(map(_quote_argument, argv)) for argv in self.build.commands)
        return "\n".join([*setup, *commands])


def read_cached_build(entry_directory: Path) -> KernelBuild | None:
    """Returns the build in an entry of the build cache, or None if the entry is not a build."""
    with suppress(OSError, msgspec.DecodeError):
        build = msgspec.json.decode((entry_directory / "build.json").read_bytes(), type=KernelBuild)
        return msgspec.structs.replace(build, directory=str(entry_directory))
    return None


def reproduce_build(summary: KernelSummary, host: Host) -> BuildReproduction:
    """Returns the production build if `host` has it cached, or else compiles the closest one.

    Raises `StoreError` if the logged source is missing or unusable, and `KernelError` if it
    cannot be built.
    """
    if summary.is_program:
        raise StoreError(
            f"program {summary.tuning_state.kernel} is built by its spec's `build` command, so it"
            " has no generated code or compile commands. `iodc build` writes its executable."
        )
    if summary.udf:
        raise StoreError(
            "This kernel is a Python function. Its C depends on the values that it captures, which"
            " the log does not hold, so its build cannot be reproduced."
        )
    if summary.definition is None:
        raise StoreError("The log does not hold this kernel's source.")
    builder = KernelBuilder(
        host, _restore_source(summary.definition.source), summary.definition.layout
    )
    binary_hash = _find_production_binary(summary)
    builds = filter(None, (read_cached_build(entry) for _, _, entry in host.cache.list_entries()))
    if matches := [build for build in builds if build.binary == binary_hash]:
        # Later matches are other combinations that compiled to the same machine code.
        oldest = min(matches, key=lambda build: build.path.stat().st_mtime)
        return BuildReproduction(oldest, builder.get_source_directory(), [])

    # A kernel's regions can be built only as fission stages, and a profile needs records.
    production = summary.production
    buildable = production if production.is_fission else production.without_regions
    combination = builder.space.normalize_choices(
        buildable.remove_choices(lambda region_name, parameter: parameter.endswith(PROFILE))
    )
    try:
        build = builder.build_library(combination, {})
    except VectorizationError as error:
        message = f"Without its constants, lanes do not apply to this kernel: {error}"
        raise KernelError(message) from None
    caveats = [] if build.binary == binary_hash else _list_caveats(summary, combination, host)
    return BuildReproduction(build, builder.get_source_directory(), caveats)


def _list_caveats(summary: KernelSummary, combination: Combination, host: Host) -> list[str]:
    """Returns how a build of `combination` on `host` differs from the production build."""
    caveats = ["The production build is not in this host's cache, so it was rebuilt from the log."]
    if combination.is_specialized:
        caveats.append(
            "The log holds no constants, so no value or length is compiled in, as they are in"
            " production."
        )
    if omitted := [
        f"{name}={value}"
        for name, value in summary.production.items()
        if combination.get(name) != value
    ]:
        caveats.append(f"These choices cannot be reproduced here: {' '.join(omitted)}.")
    if summary.tuning_state.host_class != host.id:
        caveats.append(f"Production runs on another host class: {summary.tuning_state.host}.")
    return caveats


def _find_production_binary(summary: KernelSummary) -> str:
    """Returns the hash of production's binary in its latest run, or else in its trial, or ""."""
    predicate = (pc.field("combination_id") == summary.production.id) & (pc.field("binary") != "")
    trial = summary.candidates.get(summary.production.id)
    latest = summary.runs.filter(predicate)["binary"][-1:].to_pylist()
    return str(latest[0]) if latest else trial.binary if trial else ""


def _restore_source(logged: LoggedSource) -> CSource:
    """Returns the source. The store is untrusted, so no path may leave the source directory."""
    for name in (*logged.files, *logged.units, *logged.include_dirs):
        path = PurePosixPath(name)
        if not name or path.is_absolute() or ".." in path.parts or '"' in name:
            raise StoreError(f"The log names the file {name!a}, which is not a valid source path.")
    files = {name: text.encode() for name, text in logged.files.items() if text is not None}
    if missing := [name for name in (*logged.files, *logged.units) if name not in files]:
        raise StoreError(f"The log does not hold {missing[0]!a}, which was too large.")
    fields = msgspec.structs.asdict(logged)
    fields["files"] = files
    return CSource(**fields)


def _quote_argument(argument: str) -> str:
    """Returns `argument` quoted for a shell, with a leading `$BUILD` still expandable."""
    if argument.startswith(f"{_BUILD_DIRECTORY_VARIABLE}/"):
        suffix = argument.removeprefix(_BUILD_DIRECTORY_VARIABLE)
        return f'"{_BUILD_DIRECTORY_VARIABLE}"{shlex.quote(suffix)}'
    return shlex.quote(argument)
