"""Compiles the stages of loop fission.

The objects are cached by region, so a new mix of known combinations needs only a link.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from iodc_spark.codegen import exports
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.fission import assembly, emitter, partition, wrappers
from iodc_spark.errors import CompileError
from iodc_spark.model.combination import BASELINE, SPECIALIZATION, Combination, compute_digest
from iodc_spark.model.layout import Specialization
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.commands import BuildCommandRunner, TrainingFunction
lazy from iodc_spark.toolchain.kernel_builder import KernelBuilder  # it imports this module

_OBJECT_PATTERN, _METADATA_FILE = "stage*.o", "region.json"


class _RegionMetadata(Struct):
    """What the build cache stores beside a region's objects."""

    driver_code: str
    stages: list[partition.StageRange]  # of all regions
    notes: list[str]
    listing: str


class _StageFiles(NamedTuple):
    """The preprocessed units of one stage, ready to compile."""

    stage_index: int
    paths: list[str]  # the main unit first
    notes: list[str]
    listing: str  # the generated C in them


@dataclass(frozen=True)
class FissionBuilder:
    """Builds the library of a `combination` that uses loop fission."""

    builder: KernelBuilder
    combination: Combination
    create_runner: Callable[[Combination, Path], BuildCommandRunner]
    train: TrainingFunction | None
    specialization: Specialization | None

    def build_library(self, runner: BuildCommandRunner, driver_path: Path) -> list[str]:
        """Links the regions and the driver with `runner`. Returns the scalarization notes."""
        object_paths, regions = [], []
        for name, combination in self.combination.regions.items():
            try:
                paths, region = self._fetch_region(name, combination)
                regions.append(region)
                # An `#if` on the compiler or instruction set could change the split points.
                first = regions[0]
                if region.driver_code != first.driver_code or region.stages != first.stages:
                    raise CompileError(
                        "it would split the kernel differently from the other regions"
                    )
            except (CompileError, VectorizationError) as error:
                region_error = type(error)(f"region {name}: {error}")
                region_error.region_name = name
                raise region_error from None
            object_paths += paths
        listing = "\n".join(region.listing for region in regions)
        code = f"{regions[0].driver_code}\n#if 0 /* compiled separately */\n{listing}#endif\n"
        runner.link_library([_compile_driver(runner, driver_path, code), *object_paths], ["-s"])
        return [note for region in regions for note in region.notes]

    def _fetch_region(
        self, name: str, combination: Combination
    ) -> tuple[list[str], _RegionMetadata]:
        """Returns the objects and metadata of the region `name`, which are built if not cached."""
        combination = Combination({**self.combination.semantic_choices, **combination})
        specialization = (self.specialization or {}) if SPECIALIZATION in combination else None

        def fill_entry(directory: Path) -> None:
            runner = self.create_runner(combination, directory)
            metadata = self._compile_region(name, runner, specialization)
            for path in set(directory.iterdir()).difference(directory.glob(_OBJECT_PATTERN)):
                path.unlink()
            (directory / _METADATA_FILE).write_bytes(msgspec.json.encode(metadata))

        region_names = list(self.combination.regions)
        key = compute_digest(
            self.builder.base_cache_key, region_names, name, combination.id, specialization
        )
        entry = self.builder.host.cache.get_or_create(key, fill_entry)
        metadata = msgspec.json.decode((entry / _METADATA_FILE).read_bytes(), type=_RegionMetadata)
        return sorted(map(str, entry.glob(_OBJECT_PATTERN))), metadata

    def _compile_region(
        self, name: str, runner: BuildCommandRunner, specialization: Specialization | None
    ) -> _RegionMetadata:
        files = self.builder.preprocess_for_parsing(runner)
        driver_code, ranges, sources = runner.run_forked(
            partial(self._plan_region, files, name, specialization or {})
        )
        stages = [
            self._write_stage(source, runner, specialization is not None) for source in sources
        ]

        def compile_stages(options: Sequence[str]) -> list[str]:
            return [path for stage in stages for path in _compile_stage(runner, stage, options)]

        def build_training_inputs(options: Sequence[str]) -> list[str]:
            """Returns the linker's inputs for a profiling run, with the other regions untuned."""
            other_paths = [
                path
                for other_name in self.combination.regions
                if other_name != name
                for path in self._fetch_region(other_name, BASELINE)[0]
            ]
            driver = _compile_driver(runner, runner.build_directory / "driver.c", driver_code)
            return [driver, *compile_stages(options), *other_paths]

        compile_stages(runner.collect_profile(build_training_inputs, self.train))
        notes = [note for stage in stages for note in stage.notes]
        # The listing is only displayed, and JSON cannot hold undecodable bytes.
        listing = subprocess_runner.replace_surrogates("".join(stage.listing for stage in stages))
        return _RegionMetadata(driver_code, ranges, notes, listing)

    def _plan_region(
        self, files: Sequence[str], name: str, specialization: Specialization
    ) -> tuple[str, list[partition.StageRange], list[emitter.StageSource]]:
        """Returns the driver's C, every stage's range, and the sources of the region `name`."""
        names = list(self.combination.regions)
        plan = partition.plan_fission(
            files, self.builder.layout, self.builder.source.imports, names
        )
        if not plan.stages:
            raise CompileError("the kernel calls none of the regions")
        stages = [emitter.StageKernel(plan, index) for index in range(len(plan.stages))]
        sources = [stage.create_source(specialization) for stage in stages if stage.region == name]
        return emitter.emit_driver(stages, names), plan.stages, sources

    def _write_stage(
        self, stage: emitter.StageSource, runner: BuildCommandRunner, is_specialized: bool
    ) -> _StageFiles:
        """Vectorizes `stage` if its combination has lanes, and writes its preprocessed units."""
        builder = self.builder
        vector_code, notes = builder.vectorize_kernel(
            runner, stage.layout, stage.specialization, stage.insert_into
        )
        path = runner.build_directory / "iodc_stage.c"
        specialization = stage.specialization if is_specialized else None
        subprocess_runner.write_source(
            path, builder.generate_main_unit(runner, specialization, vector_code, stage.layout)
        )
        extra_paths = (f"./{builder.source.units[index]}" for index in stage.extra_unit_indexes)
        units = [runner.preprocess_unit(unit_path) for unit_path in (str(path), *extra_paths)]
        for position, index in enumerate(stage.extra_unit_indexes, start=1):
            units[position] += exports.emit_export_definitions(vector_code, index)
        texts = runner.run_forked(partial(_rewrite_units, stage, units, bool(vector_code)))
        paths = [
            runner.build_directory / f"stage{stage.stage_index}-{index}.i"
            for index in range(len(texts))
        ]
        for path, text in zip(paths, texts, strict=True):
            subprocess_runner.write_source(path, text)
        listing = f"{stage.function_text}\n{vector_code}"
        return _StageFiles(stage.stage_index, list(map(str, paths)), notes, listing)


def _rewrite_units(stage: emitter.StageSource, units: list[str], is_vectorized: bool) -> list[str]:
    """Adds `stage` to the main unit, and specialization guards to its callees in the others."""
    main_unit, *extra_units = units
    # In scalar code, constants reach a function in another file only through a guard in that file.
    if stage.constant_arguments and not is_vectorized:
        extra_units = [
            wrappers.add_specialization_guards(unit, stage.constant_arguments)
            for unit in extra_units
        ]
    return [stage.insert_into(main_unit), *extra_units]


def _compile_driver(runner: BuildCommandRunner, path: Path, code: str) -> str:
    subprocess_runner.write_source(path, code)
    return runner.compile_to_object(str(path), "driver", ["-O1"])


def _compile_stage(
    runner: BuildCommandRunner, stage: _StageFiles, options: Sequence[str]
) -> list[str]:
    """Returns the stage's objects.

    Global symbols are prefixed in the assembly, so that the compiler sees the user's own names.
    """
    options = [*runner.get_whole_program_options(stage.paths), *options]
    texts = {
        Path(path).stem: runner.compile_to_assembly(path, Path(path).stem, options)
        for path in stage.paths
    }
    symbols = set[str]().union(*map(assembly.find_defined_globals, texts.values()))
    prefix = emitter.get_symbol_prefix(stage.stage_index)
    return [
        runner.assemble_object(
            assembly.remove_file_directives(assembly.prefix_symbols(text, symbols, prefix)), stem
        )
        for stem, text in texts.items()
    ]
