"""The settings file that commands and plays read when they are given none."""

import os

DEFAULT_FILE = "gresgen.yml"


def settings_path(given: str | None) -> str | None:
    """The given path, or else gresgen.yml if the current folder has one."""
    return DEFAULT_FILE if given is None and os.path.lexists(DEFAULT_FILE) else given
