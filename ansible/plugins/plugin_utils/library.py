# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The Python package gresgen, which does the work of every plugin."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from ansible.errors import AnsibleError

VERSION = "0.3.0"

# Imported here, in Ansible's main process, so that no host's worker pays for it.
try:
    from gresgen import api

    _PROBLEM = "" if api.__version__ == VERSION else f"version {api.__version__} is installed"
    if not _PROBLEM:
        _STEPS = api.play_steps()
except ImportError as import_error:
    _PROBLEM = f"it cannot be imported ({import_error})"


def steps() -> Any:
    """What gresgen.api.play_steps() gives."""
    if _PROBLEM:
        raise AnsibleError(
            f"This collection needs the Python package gresgen {VERSION} on the controller, and {_PROBLEM}. "
            "Install it where ansible-core is, from a clone of gresgen or its wheel: `pip install PATH`, or "
            "`pipx inject ansible-core PATH`."
        )
    return _STEPS


def as_plain(value: Any) -> Any:
    """Ansible passes its own subclasses of dict, list and str."""
    return json.loads(json.dumps(value, default=str))


@contextlib.contextmanager
def errors_for_ansible() -> Iterator[None]:
    expected = steps().GresgenError, OSError
    try:
        yield
    except expected as error:
        raise AnsibleError(str(error)) from None
