"""Who runs railcheck."""

import getpass


def login_name() -> str:
    """Empty where the user id has no name, as in a container."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
