"""What a program's build runs as `$CC`. It gives each translation unit its own combination.

It runs as a script, once for each call of the compiler, so it imports little:

    cc_wrapper.py PLAN c|c++ ARGUMENT...

`build_job.py` writes the plan. A combination's options come last, so that they override a
makefile's own. Those that set C's semantics come first, so that the makefile's override them.
"""

import marshal
import os
import sys
from hashlib import blake2b
lazy import shlex
lazy from collections.abc import Sequence
lazy from typing import Any

type WrapperPlan = dict[str, Any]
# An object file, the CPU time of its compile, and the stamp of each file that the compiler read.
type CacheEntry = tuple[bytes, float, dict[str, str]]

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
_OPTIONS_WITH_VALUE = {
    *("-o", "-I", "-D", "-U", "-L", "-l", "-T", "-u", "-z", "-e", "-MF", "-MT", "-MQ", "--param"),
    *("-include", "-imacros", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot"),
    *("-Xlinker", "-Xassembler", "-Xpreprocessor"),
}
_QUERY_OPTIONS = {"-E", "-M", "-MM", "-S", "-fsyntax-only", "-###", "-"}
_LINK_OPTION_PREFIXES = ("-o", "-l", "-L", "-Wl,", "-Xlinker")
_INEXACT_OPTIONS = {
    *("-Ofast", "-ffast-math", "-funsafe-math-optimizations", "-fassociative-math"),
    *("-freciprocal-math", "-ffinite-math-only", "-fno-signed-zeros"),
    *("-ffp-contract=fast", "-ffp-contract=on", "-ffp-model=fast", "-ffp-model=aggressive"),
    *("-fapprox-func", "-mfpmath=387"),
}
_SEMANTIC_DEFAULTS = {
    *("-fsigned-char", "-fwrapv", "-fno-trapping-math", "-fno-math-errno", "-ffp-contract=off"),
}
_INSTRUCTION_SET_MACROS = (
    *(b"__AVX", b"__SSE3", b"__SSSE3", b"__SSE4", b"__FMA", b"__F16C", b"__BMI", b"__POPCNT"),
    *(b"__LZCNT", b"__AES", b"__VAES", b"__SHA__", b"__PCLMUL", b"__GFNI", b"__ARM_FEATURE"),
    *(b"__BIGGEST_ALIGNMENT", b"__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16"),
)
# Their headers have the same ABI under every instruction set.
_TOOLCHAIN_DIRECTORIES = ("/lib/gcc/", "/lib/clang/", "/ziglang/", "/c++/")


def main(plan_path: str, language: str, *argv: str) -> None:
    """Compiles, links or forwards one call of the compiler."""
    plan = marshal.loads(_read_file(plan_path))
    os.environ["PATH"] = plan["path"]  # a compiler that is itself a wrapper must not find this one
    argv = _expand_response_files(argv)
    arguments = _group_options(argv)
    names = {argument[0] for argument in arguments}
    inputs = [argument for argument in arguments if not argument[0].startswith(("-", "@"))]
    units = [argument[0] for argument in inputs if argument[0].endswith((".c", *_CXX_SUFFIXES))]
    has_other_inputs = len(inputs) > len(units)
    for token in names & _INEXACT_OPTIONS if inputs and not names & _QUERY_OPTIONS else ():
        _append_note(plan, "inexact", token)
    if names & _QUERY_OPTIONS or not inputs or any(token.startswith("-x") for token in names):
        _exec_command([*plan["baseline_compiler"], *_merge_options(argv, plan["semantic_flags"])])
    # Either `-o FILE` or `-oFILE`.
    outputs = ["".join(argument)[2:] for argument in arguments if argument[0].startswith("-o")]
    output = outputs[-1] if outputs else ""
    options = [
        argument
        for argument in arguments
        if argument not in (*inputs, ["-c"], ["-s"])
        and not argument[0].startswith(_LINK_OPTION_PREFIXES)
    ]
    if "-c" in names:
        for unit in units:
            object_path = output or f"{os.path.splitext(os.path.basename(unit))[0]}.o"
            _compile_unit(plan, unit, language, options, object_path)
        if has_other_inputs:  # assembly
            _exec_command(
                [*plan["baseline_compiler"], *(token for token in argv if token not in units)]
            )
        return
    objects = {unit: _compile_unit(plan, unit, language, options, "") for unit in units}
    linker, link_options, executable_options = plan["link"][language]
    link_options = [*([] if names & {"-r", "-shared"} else executable_options), *link_options]
    # Stripping would remove the addresses of the units.
    link_arguments = [objects.get(token, token) for token in argv if token != "-s"]
    _exec_command([*linker, *link_arguments, *link_options])


def _expand_response_files(argv: tuple[str, ...]) -> tuple[str, ...]:
    expanded: list[str] = []
    for token in argv:
        if token.startswith("@") and os.path.isfile(token[1:]):
            expanded += _expand_response_files(
                tuple(shlex.split(os.fsdecode(_read_file(token[1:]))))
            )
        else:
            expanded.append(token)
    return tuple(expanded)


def _merge_options(build_options: Sequence[str], tuned_options: list[str]) -> list[str]:
    """Returns both lists of options, in the order that keeps the program's meaning."""
    defaults = [option for option in tuned_options if option in _SEMANTIC_DEFAULTS]
    overrides = [option for option in tuned_options if option not in _SEMANTIC_DEFAULTS]
    # The results of an inexact build also depend on its own -O level and defaults.
    if _INEXACT_OPTIONS.intersection(build_options):
        return [*overrides, *build_options]
    return [*defaults, *build_options, *overrides]


def _group_options(argv: tuple[str, ...]) -> list[list[str]]:
    """Returns each argument, paired with its value if it takes one."""
    rest = iter(argv)
    return [[token, next(rest, "")] if token in _OPTIONS_WITH_VALUE else [token] for token in rest]


def _compile_unit(
    plan: WrapperPlan, unit: str, language: str, options: list[list[str]], object_path: str
) -> str:
    """Compiles `unit`, or takes its object from the cache. Returns the path of the object."""
    name = os.path.relpath(os.path.abspath(unit), plan["directory"])
    recipe = plan["units"].get(name, plan["default_recipe"])
    language = "c++" if unit.endswith(_CXX_SUFFIXES) else language
    tokens = [token for option in options if not option[0].startswith("-M") for token in option]
    # GCC names a unit's profile after its object, so that name is the same in every build.
    stem = f"{plan['work']}/objects/{_compute_hash(plan, name, *tokens)}"
    command = [*recipe[language], *_merge_options(tokens, recipe["options"]), f"-x{language}", unit]
    if plan["is_baseline"] and any(token.startswith("-fopenmp") for token in tokens):
        text_path = f"{plan['work']}/openmp/{os.path.basename(stem)}{os.path.splitext(unit)[1]}"
        _run_command([*command, "-E", "-w", "-o", text_path])
        if b"#pragma omp" not in _read_file(text_path):
            os.unlink(text_path)
    uses_profile = "-fprofile-use" in command and os.path.exists(f"{stem}.gcda")
    profile = _read_file(f"{stem}.gcda") if uses_profile else b""
    key = _compute_hash(
        plan, plan["tree_id"], _stamp_file(plan, unit), profile, os.getcwd(), *command
    )
    if not (entry := _read_cache_entry(plan, key)):
        entry = _create_cache_entry(plan, key, command, stem)
        _append_note(plan, "compiled", f"{name} {entry[1]}")
    code, seconds, stamps = entry
    _append_note(plan, "units", f"{name} {seconds}")
    if plan["is_baseline"] and (not stamps or any(map(_tests_instruction_set, stamps))):
        _append_note(plan, "instruction_set_units", name)
    object_path = object_path or f"{stem}.{os.getpid()}.o"
    _write_dependency_file(options, object_path)
    _write_file(object_path, code)
    return object_path


def _read_cache_entry(plan: WrapperPlan, key: str) -> CacheEntry | None:
    """Returns the entry `key` if no file that it read has changed. That needs no preprocessing."""
    try:
        code, seconds, stamps = marshal.loads(_read_file(path := f"{plan['cache']}/{key}"))
        stamps = {name.replace("\0", plan["work"]): stamp for name, stamp in stamps.items()}
        os.utime(path)
    except FileNotFoundError, EOFError, ValueError:
        return None
    is_current = all(_stamp_file(plan, name) == stamp for name, stamp in stamps.items())
    return (code, seconds, stamps) if is_current else None


def _create_cache_entry(plan: WrapperPlan, key: str, command: list[str], stem: str) -> CacheEntry:
    """Runs `command`, and saves its object if all the files that it read are known."""
    temporary_path = f"{stem}.{os.getpid()}"
    # With -Wp,-MD the build has taken the compiler's one dependency file.
    is_tracked = not any(token.startswith("-Wp,-M") for token in command)
    tracking = ["-MD", "-MT", "object", "-MF", temporary_path] if is_tracked else []
    seconds = _run_command([*command, *tracking, "-c", "-o", f"{stem}.o"])
    code = _read_file(f"{stem}.o")
    paths = _parse_dependencies(_read_file(temporary_path)) if is_tracked else []
    stamps = {path: _stamp_file(plan, path) for path in paths}
    if not stamps or not all(stamps.values()):
        return code, seconds, {}
    portable_stamps = {path.replace(plan["work"], "\0"): stamp for path, stamp in stamps.items()}
    try:
        _write_file(temporary_path, marshal.dumps((code, seconds, portable_stamps)))
        os.replace(temporary_path, f"{plan['cache']}/{key}")
    except FileNotFoundError:  # the cache has just been trimmed
        pass
    return code, seconds, stamps


def _parse_dependencies(rule: bytes) -> list[str]:
    """Returns the prerequisites of a makefile rule that a compiler wrote."""
    text = os.fsdecode(rule).partition(":")[2].replace("\\\n", " ").replace("\\ ", "\0")
    return [
        token.replace("\0", " ").replace("\\#", "#").replace("$$", "$") for token in text.split()
    ]


def _stamp_file(plan: WrapperPlan, path: str) -> str:
    """Returns a value that changes with the file, or "" if the file prevents caching."""
    try:
        if not os.path.abspath(path).startswith(plan["work"]):
            status = os.stat(path)
            return f"{status.st_size} {status.st_mtime_ns}"
        content = _read_file(path)  # each build has its own copy of the sources
    except OSError:
        return ""
    # No dependency file lists what the assembler includes.
    return "" if b"incbin" in content else blake2b(content, digest_size=16).hexdigest()


def _tests_instruction_set(path: str) -> bool:
    """Returns whether a file outside the toolchain names a macro that `target` may define."""
    if any(directory in path for directory in _TOOLCHAIN_DIRECTORIES):
        return False
    content = _read_file(path)
    return any(macro in content for macro in _INSTRUCTION_SET_MACROS)


def _write_dependency_file(options: list[list[str]], object_path: str) -> None:
    """Creates the file that -MD asks for. It can be empty, since no build is incremental."""
    if ["-MD"] in options or ["-MMD"] in options:
        paths = ["".join(option)[3:] for option in options if option[0].startswith("-MF")]
        _write_file(paths[-1] if paths else f"{os.path.splitext(object_path)[0]}.d", b"")


def _compute_hash(plan: WrapperPlan, *parts: str | bytes) -> str:
    """Returns a hash of `parts` that does not depend on the work directory."""
    work_directory, hasher = os.fsencode(plan["work"]), blake2b(digest_size=16)
    for part in parts:
        hasher.update(os.fsencode(part).replace(work_directory, b"") + b"\0")
    return hasher.hexdigest()


def _append_note(plan: WrapperPlan, kind: str, text: str) -> None:
    """Records `text` for the builder, which reads the file named `kind`."""
    with open(f"{plan['work']}/{kind}", "ab") as file:
        file.write(os.fsencode(text) + b"\0")


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write_file(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _run_command(command: list[str]) -> float:
    """Returns the CPU time of `command`, or exits if it fails."""
    _, wait_status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status := os.waitstatus_to_exitcode(wait_status):
        sys.exit(status if status > 0 else f"Killed signal {-status} ended {command[0]}")
    return usage.ru_utime + usage.ru_stime


def _exec_command(command: list[str]) -> None:
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
