"""Command-line options that several benchmarks have."""

import time

import click

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}

add_clock_option = click.option(
    "--clock",
    type=click.Choice(list(_CLOCKS)),
    default="wall",
    show_default=True,
    callback=lambda context, parameter, name: _CLOCKS[name],
)


def add_list_option(option, parameter_name, choices, default):
    """Returns a decorator that adds an option whose value is a comma-separated list."""

    def parse_list(context, parameter, text):
        return [click.Choice(choices).convert(name, parameter, context) for name in text.split(",")]

    help_text = f"A comma-separated list of: {', '.join(choices)}. By default, all."
    return click.option(
        option, parameter_name, default=",".join(default), callback=parse_list, help=help_text
    )
