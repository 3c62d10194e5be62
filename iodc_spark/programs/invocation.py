"""A spec's `run` command, with its placeholders."""

PLACEHOLDER_NAMES = "program", "input", "output", "sources"
_MAX_SUFFIX_LENGTH = 12

Endpoint = str | int  # a path, or a descriptor


class Invocation:
    """A spec's `run` command, and the default suffixes of its files."""

    def __init__(
        self, run: list[str], sources: str = "", input_suffix: str = "", output_suffix: str = ""
    ) -> None:
        self.arguments = run, sources, input_suffix, output_suffix
        self.takes_input = any("{input}" in argument for argument in run)
        self.takes_output = any("{output}" in argument for argument in run)
        self._templates = [_make_template(argument) for argument in run]
        self._sources, self._suffixes = sources, (input_suffix, output_suffix)

    def make_argv(self, program: str, input_: str, output: str) -> list[str]:
        """Returns `run` with its placeholders filled in, and no path that looks like an option."""
        paths = [
            f"./{path}" if path[:1] == "-" else path
            for path in (program, input_, output, self._sources)
        ]
        return [template.format(*paths) for template in self._templates]

    def get_suffixes(self, source: Endpoint, sink: Endpoint) -> tuple[str, str]:
        """Returns the input's and the output's suffix, by which programs choose formats."""
        return _find_suffix(source) or self._suffixes[0], _find_suffix(sink) or self._suffixes[1]


def _make_template(argument: str) -> str:
    """Returns `argument` as a format string with one positional field for each placeholder."""
    template = argument.replace("{", "{{").replace("}", "}}")
    for index, name in enumerate(PLACEHOLDER_NAMES):
        template = template.replace("{{" + name + "}}", f"{{{index}}}")
    return template


def _find_suffix(endpoint: Endpoint) -> str:
    _, dot, name = str(endpoint).rpartition(".")
    is_suffix = dot and len(name) <= _MAX_SUFFIX_LENGTH and name.replace("_", "0").isalnum()
    return dot + name if is_suffix else ""
