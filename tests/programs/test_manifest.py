"""Parsing and validation of a program's TOML manifest."""

from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import iodc_spark as iodc
from iodc_spark.programs import manifest, source_files
from iodc_spark.programs.invocation import Invocation
from tests.programs.support import write_spec


@pytest.mark.parametrize(
    ("manifest_keys", "expected_message"),
    [
        ({"biuld": "make"}, "`biuld` is not a key of a spec. Did you mean `build`?"),
        ({"name": None}, "`name` is missing"),
        ({"name": "../up"}, '`name` is "../up"'),
        ({"sources": "main.c"}, '`sources` is "main.c", but must be a list'),
        ({"sources": ["gone.c"]}, "`sources` names 'gone.c'"),
        ({"sources": ["C:\\code\\main.c"]}, "`sources` has 'C:/code/main.c'"),
        ({"build": " "}, "`build` is"),
        ({"run": "{program} {input}"}, "`run` is"),
        ({"run": ["./mirror"]}, "`run` lacks {program}"),
        ({"run": ["{program}", "{inptu}"]}, "`run` has {inptu}"),
        ({"run": ["sh", "-c", "{program} < {input}"]}, "in an argument with no spaces"),
        ({"ignore_stdout": True}, "`ignore_stdout` needs {output}"),
        ({"pool_size": "lots"}, '`pool_size` is "lots"'),
        ({"targets": ["sparc"]}, "`targets` is"),
        ({"expected_runs": -1}, "`expected_runs` is -1"),
    ],
)
def test_an_invalid_manifest_reports_the_key(tmp_path, manifest_keys, expected_message):
    with pytest.raises(iodc.ProgramError) as raised:
        iodc.Program(write_spec(tmp_path, **manifest_keys))
    assert expected_message in str(raised.value)
    assert "spec.toml" in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r", "\r\n"])
def test_encoding_and_line_endings_do_not_change_the_key(tmp_path, encoding, newline):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/main.c").write_text("int main(void) { return 0; }")
    text = "name = 'café'\nsources = ['src/main.c']\nrun = ['{program}']\nbuild = '''\na\nb'''\n"
    (unix_path := tmp_path / "unix.toml").write_text(text, "utf-8")
    (windows_path := tmp_path / "windows.toml").write_text(
        text.replace("/", "\\"), encoding, newline=newline
    )
    assert manifest.read_program(windows_path).key == manifest.read_program(unix_path).key


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b'sources = ["src\\main.c"]', "Write paths with /"),
        (b'name = "caf\xe9"', "Save the file as UTF-8"),
        (b"name =", "it is not TOML"),
        (b"", "`name` is missing"),
    ],
)
def test_an_unparsable_manifest_reports_the_reason(tmp_path, data, expected_message):
    (tmp_path / "spec.toml").write_bytes(data)
    with pytest.raises(iodc.ProgramError, match=expected_message):
        manifest.read_program(tmp_path / "spec.toml")


def test_sources_expand_directories_and_globs_without_build_artifacts(tmp_path):
    for name in ("lib/a.c", "lib/.git/HEAD", "lib/tests/t.c", "app/b.h", "app/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "lib/a.o").write_bytes(b"\x7fELF")
    spec_path = write_spec(tmp_path / "app", sources=["*.[ch]", "../lib"], exclude=["tests"])
    program = manifest.read_program(spec_path)
    assert (sorted(program.files), program.spec_directory) == (
        ["app/b.h", "app/main.c", "lib/a.c"],
        "app",
    )


@given(
    directory=st.sampled_from(["", "./", "lib/", "l*/", "**/", "main.c/", "missing/"]),
    base=st.sampled_from(["*", "*.c", "*c", "*.[ch]", "**", "m*", "main.c"]),
    excluded=st.sampled_from(["*.h", "*/a.c", "a.c", "lib/*", "?.c", "none"]),
)
def test_suffix_patterns_match_as_in_the_standard_library(
    tmp_path_factory, directory, base, excluded
):
    root = tmp_path_factory.mktemp("sources")
    for name in ("main.c", "a.c", "b.h", ".hidden.c", "lib/a.c", "lib/c.h", "lib/.hidden.c"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()

    def list_files():
        with suppress(iodc.ProgramError):  # nothing matches
            return source_files.list_source_files(str(root), [directory + base], [excluded])

    with mock.patch.object(source_files, "_is_suffix_pattern", return_value=False):
        expected = list_files()
    assert list_files() == expected


def test_the_key_depends_on_the_sources_and_not_the_account(tmp_path):
    key = manifest.read_program(write_spec(tmp_path, sources=["."])).key
    assert manifest.read_program(write_spec(tmp_path, sources=["."], account="ours")).key == key
    assert manifest.read_program(write_spec(tmp_path, "int main;", sources=["."])).key != key


@given(st.text("-{}inputa /\\$'\né", min_size=1))
def test_a_file_name_stays_one_argument_and_is_never_an_option(name):
    argv = Invocation(["{program}", "{input}", "--to={output}"]).make_argv("/p", name, "{input}")
    assert argv == ["/p", f"./{name}" if name[0] == "-" else name, "--to={input}"]
