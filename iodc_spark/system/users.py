"""The user who runs this process."""

import getpass
from contextlib import suppress


def get_user_name() -> str:
    """Returns the login name, or "" for a user that has none, as in some containers."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""
