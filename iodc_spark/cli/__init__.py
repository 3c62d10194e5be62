"""The iodc command."""
