# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.library import module_with_ansible_errors

NAMES = ("galaxy_gres", "galaxy_nodes", "openhpc_nodegroups", "slurm_config")


def _filter(name: str) -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        with module_with_ansible_errors("role_variables") as role_variables:
            return getattr(role_variables, name)(*arguments)

    return apply


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {name: _filter(name) for name in NAMES}
