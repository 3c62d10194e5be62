"""A program's manifest, from its TOML spec, and the source files that it names."""

import difflib
import hashlib
import json
import os
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from iodc_spark.errors import ProgramError, SettingError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.settings import SIZE
from iodc_spark.model.toml_files import read_toml
from iodc_spark.programs.invocation import PLACEHOLDER_NAMES, Invocation
from iodc_spark.programs.source_files import list_source_files

_SUMMARY_FILE = "program.toml"  # as the log names it
MAX_SOURCE_BYTES = 256 << 20
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDER_NAMES)})\}}")
_UNKNOWN_PLACEHOLDER = re.compile(r"(?<!\$)\{[a-z_]{2,}\}")
# Object files from an earlier build would let `make` skip the compiler.
_BUILD_PRODUCT_MAGIC = (b"\x7fELF", b"!<arch>\n")

Patterns = Annotated[list[Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]], Meta(min_length=1)]
Suffix = Annotated[str, Meta(pattern=r"\A(\.\w{1,12})*\Z")]


class Manifest(Struct, frozen=True, omit_defaults=True):
    """The keys of a program's TOML spec."""

    name: Annotated[str, Meta(pattern=r"\A\w[\w .+-]{0,63}\Z")]
    sources: Patterns
    build: Annotated[str, Meta(pattern=r"\A[^\x00]*\S[^\x00]*\Z")]
    run: list[Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]]
    exclude: list[str] = []
    input_suffix: Suffix = ""
    output_suffix: Suffix = ""
    ignore_stdout: bool = False
    targets: list[Literal["generic", "avx2", "native", "native-512"]] | None = None
    pool_size: str = "256m"
    account: str = ""
    expected_runs: Annotated[int, Meta(ge=0, le=10**15)] = 0


_EXPECTED_VALUES = {
    "name": "a short name of letters, digits, spaces and . _ + -",
    "sources": 'a list of files, directories or patterns, such as ["main.c", "lib"]',
    "build": 'a shell command, such as "$CC $CFLAGS main.c -o $OUT $LDFLAGS"',
    "run": 'a list of arguments, such as ["{program}", "{input}", "{output}"]',
    "exclude": 'a list of patterns, such as ["tests/*"]',
    "input_suffix": 'a suffix, such as ".png"',
    "output_suffix": 'a suffix, such as ".png"',
    "ignore_stdout": "true or false",
    "targets": 'a list of "generic", "avx2", "native" and "native-512"',
    "pool_size": SIZE.description,
    "account": "a name",
    "expected_runs": "a whole number",
}


@dataclass(frozen=True)
class ProgramSource:
    """All that another process needs to build and run a program. It pickles."""

    manifest: Manifest
    path: str  # of the spec
    files: dict[str, bytes]  # by path from their common parent directory
    executable_files: frozenset[str]
    spec_directory: str  # relative to that parent
    stamps: dict[str, list[int]]  # sizes and times, from before the files were read

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w.+-]", "_", self.name, flags=re.ASCII)

    @property
    def pool_bytes(self) -> int:
        return int(SIZE.parse(self.manifest.pool_size))

    @property
    def needs_sources(self) -> bool:
        return any("{sources}" in argument for argument in self.manifest.run)

    @cached_property
    def build_id(self) -> str:
        """A hash of everything in the spec and the sources that affects the executable."""
        hashes = {name: hashlib.sha256(text).hexdigest() for name, text in self.files.items()}
        return compute_digest(
            hashes,
            sorted(self.executable_files),
            self.spec_directory,
            self.manifest.build,
            self.file_name,
        )

    @cached_property
    def summary(self) -> str:
        """The manifest's keys that affect tuning, as TOML, with a hash in place of the sources."""
        manifest = self.manifest
        values = {
            "name": self.name,
            "build": manifest.build,
            "run": manifest.run,
            "sources": self.build_id,
        }
        values |= {"targets": manifest.targets} if manifest.targets else {}
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())

    @cached_property
    def key(self) -> str:
        """The log's `kernel_key`. Stores depend on this exact digest, empty fields included."""
        hashes = {_SUMMARY_FILE: hashlib.sha256(self.summary.encode()).hexdigest()}
        return compute_digest(
            compute_digest(hashes, [[_SUMMARY_FILE], [], [], {}], {}, None, None), self.name, []
        )

    @property
    def source_json(self) -> str:
        """The detail of the log's `kernel` event."""
        return json.dumps({"source": {"files": {_SUMMARY_FILE: self.summary}}, "is_program": True})

    def create_invocation(self, sources: Path | None) -> Invocation:
        """Returns how to run the program. `sources` is a copy of its files, if it reads any."""
        spec_directory = os.path.normpath(sources / self.spec_directory) if sources else ""
        return Invocation(
            self.manifest.run,
            spec_directory,
            self.manifest.input_suffix,
            self.manifest.output_suffix,
        )

    def write_files(self, root: Path) -> None:
        """Writes the source files under `root`."""
        (root / self.spec_directory).mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
            path.chmod(0o700 if name in self.executable_files else 0o600)
            os.utime(path, (1e9, 1e9))  # all equal, or automake would remake its own files


def read_program(spec: str | os.PathLike[str]) -> ProgramSource:
    """Returns the program of a TOML spec, or raises a `ProgramError` that names the file."""
    path = Path(spec).absolute()
    try:
        manifest = _parse_manifest(_read_table(path))
        return _read_sources(manifest, path)
    except (ProgramError, SettingError) as error:
        raise ProgramError(f"{path}: {error}") from None
    except OSError as error:
        raise ProgramError(f"{error.filename or path} cannot be read: {error.strerror}.") from None


def _read_table(path: Path) -> dict[str, object]:
    try:
        return read_toml(path)
    except ValueError as error:
        raise ProgramError(str(error)) from None


def _parse_manifest(table: dict[str, object]) -> Manifest:
    """Returns the validated manifest. Each error names the key and its expected value."""
    for key in table.keys() - _EXPECTED_VALUES.keys():
        nearest = difflib.get_close_matches(key.lower(), _EXPECTED_VALUES, 1, 0)[0]
        raise ProgramError(f"`{key}` is not a key of a spec. Did you mean `{nearest}`?")
    for field in msgspec.structs.fields(Manifest):
        key, expected = field.name, _EXPECTED_VALUES[field.name]
        if field.required and key not in table:
            raise ProgramError(f"`{key}` is missing. It is {expected}.")
        try:
            value = key in table and msgspec.convert(table[key], field.type)
            if key == "pool_size" and key in table:
                SIZE.parse(str(value))
        except ValueError, LookupError:
            value_text = json.dumps(table[key], default=str)[:200]
            raise ProgramError(f"`{key}` is {value_text}, but must be {expected}.") from None
    manifest = msgspec.convert(table, Manifest)
    command = shlex.join(manifest.run)
    if unknown := _UNKNOWN_PLACEHOLDER.findall(_PLACEHOLDER.sub("", command)):
        placeholders = "{program}, {input}, {output} and {sources}"
        raise ProgramError(f"`run` has {unknown[0]}, but only {placeholders} are filled in.")
    # In a shell's script, a file's name would be taken for code.
    if spaced_arguments := [
        argument
        for argument in manifest.run
        if _PLACEHOLDER.search(argument) and argument.split()[1:]
    ]:
        raise ProgramError(
            f"`run` has {spaced_arguments[0]!r}, but a placeholder belongs in an argument with no"
            """ spaces. For a shell, write ["sh", "-c", '"$0" < "$1"', "{program}", "{input}"]."""
        )
    if "{program}" not in command:
        raise ProgramError(f"`run` lacks {{program}}. It is {_EXPECTED_VALUES['run']}.")
    if manifest.ignore_stdout and "{output}" not in command:
        raise ProgramError("`ignore_stdout` needs {output} in `run`, or nothing would be checked.")
    sources, exclude = (
        [pattern.replace("\\", "/") for pattern in patterns]
        for patterns in (manifest.sources, manifest.exclude)
    )
    if absolute := [pattern for pattern in sources if re.match(r"/|[A-Za-z]:/", pattern)]:
        raise ProgramError(f"`sources` has {absolute[0]!r}, but paths are relative to the spec.")
    return msgspec.structs.replace(manifest, sources=sources, exclude=exclude)


def _read_sources(manifest: Manifest, path: Path) -> ProgramSource:
    file_stamps = list_source_files(str(path.parent), manifest.sources, manifest.exclude)
    if sum(size for size, *_ in file_stamps.values()) > MAX_SOURCE_BYTES:
        raise ProgramError("`sources` names over 256 MiB. Narrow it, or use `exclude`.")
    spec_parent = path.parent.resolve()
    paths = {name: Path(os.path.normpath(spec_parent / name)) for name in file_stamps}
    root = Path(os.path.commonpath([spec_parent, *paths.values()]))
    explicit_names = set(map(os.path.normpath, manifest.sources))
    files, executable = {}, set()
    for name, file_path in paths.items():
        text = file_path.read_bytes()
        # The spec is left out, so that a change to its `account` keeps the tuning history.
        if name in explicit_names or not (
            text.startswith(_BUILD_PRODUCT_MAGIC) or name == path.name
        ):
            files[relative := str(file_path.relative_to(root))] = text
            executable |= {relative} if file_path.stat().st_mode & 0o100 else set()
    spec_directory = str(spec_parent.relative_to(root))
    return ProgramSource(
        manifest, str(path), files, frozenset(executable), spec_directory, file_stamps
    )
