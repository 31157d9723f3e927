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


def gresgen_module(part: str) -> Any:
    """What gresgen.api.for_ansible() gives."""
    try:
        from gresgen import api

        if api.__version__ == VERSION:
            return api.for_ansible(part)
        problem = f"version {api.__version__} is installed"
    except ImportError as error:
        problem = f"it cannot be imported ({error})"
    raise AnsibleError(
        f"This collection needs the Python package gresgen {VERSION} on the controller, and {problem}. "
        "Install it where ansible-core is, from a clone of gresgen or its wheel: `pip install PATH`, or "
        "`pipx inject ansible-core PATH`."
    )


def as_plain(value: Any) -> Any:
    """Ansible passes its own subclasses of dict, list and str."""
    return json.loads(json.dumps(value, default=str))


@contextlib.contextmanager
def module_with_ansible_errors(part: str) -> Iterator[Any]:
    """Give gresgen_module(part), and turn its errors into Ansible's. Each part must import GresgenError."""
    module = gresgen_module(part)
    try:
        yield module
    except (module.GresgenError, OSError) as error:
        raise AnsibleError(str(error)) from None
