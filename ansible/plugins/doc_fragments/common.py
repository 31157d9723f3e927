# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
requirements:
  - The Python package C(gresgen) on the controller, in the environment of ansible-core.
attributes:
  check_mode:
    description: Can predict its changes without making them.
    support: full
  diff_mode:
    description: Shows what changes, where anything does.
    support: full
"""

    FLEET = r"""
options:
  facts_dir:
    description: The facts directory on the controller, with one file for each node.
    type: path
    required: true
  settings:
    description: gresgen's settings as a mapping, or the path of a settings file on the controller.
    type: raw
"""

    NODE = r"""
options:
  timeout:
    description: How many seconds the driver may take to answer.
    type: float
    default: 60
notes:
  - The host needs Python 3.6 or later, and nothing is installed on it.
    The interpreter is C(ansible_python_interpreter) if that is set, else C(python3), else RHEL's C(platform-python).
"""
