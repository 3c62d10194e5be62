"""One module for each `iodc` subcommand."""
