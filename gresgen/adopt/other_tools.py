"""Notice that another tool writes a site's gres.conf, and give that tool's variables for gresgen's data."""

import os
import re
from typing import NamedTuple

from gresgen.cluster.view import ClusterView
from gresgen.common import atomic

VARIABLES_FILE = "gresgen-variables.yml"
_DATA = """\
# gresgen adopt wrote this. Put it into group_vars/all beside your inventory, with your role's other variables.
gresgen_slurm: "{{ lookup('gresgen.gpu.slurm') }}"
"""
_GALAXY = """\
gresgen_slurm_role: galaxyproject.slurm
# Rename your slurm_nodes to my_slurm_nodes, and slurm_config to my_slurm_config. Delete your slurm_gres_config.
slurm_nodes: "{{ gresgen_slurm | gresgen.gpu.galaxy_nodes(my_slurm_nodes) }}"
slurm_config: "{{ gresgen_slurm | gresgen.gpu.slurm_config(my_slurm_config) }}"
slurm_gres_config: "{{ gresgen_slurm | gresgen.gpu.galaxy_gres }}"
"""
_OPENHPC = """\
gresgen_slurm_role: stackhpc.openhpc
# Rename your openhpc_nodegroups to my_nodegroups, and openhpc_config, if you have it, to my_openhpc_config.
openhpc_nodegroups: "{{ gresgen_slurm | gresgen.gpu.openhpc_nodegroups(my_nodegroups, groups, openhpc_cluster_name) }}"
openhpc_config: "{{ gresgen_slurm | gresgen.gpu.slurm_config(my_openhpc_config | default({})) }}"
openhpc_gres_template: "{{ lookup('gresgen.gpu.gres_template') }}"
"""
_ANY_ROLE = """\
# Name your role here. Let it write gres.conf from gresgen_slurm.gres_text, and take each node's Gres= from
# gresgen_slurm.by_node[NODE].Gres.
gresgen_slurm_role: ""
"""


class OtherTool(NamedTuple):
    name: str
    # The text of its variables; empty for a tool that is not Ansible.
    variables: str

    @property
    def advice(self) -> str:
        how = "with the variables that adopt gives" if self.variables else "with `gresgen render --format json`"
        return (
            f"{self.name} writes your gres.conf, and would undo what gresgen installs. So the settings need "
            f"`slurm.gres_conf: site`, which leaves the file to it. Let it take the lines from gresgen, {how}. "
            "docs/reference/other-tools.md has the steps."
        )


def offer_variables(tool: OtherTool | None, settings_path: str | None) -> str:
    """Write the tool's variables beside new settings, unless there is such a file. Return what to say of them."""
    if not (tool and tool.variables):
        return ""
    path = os.path.join(os.path.dirname(settings_path or ""), VARIABLES_FILE)
    if settings_path is None or os.path.lexists(path):
        return f"These are the variables for your role:\n\n{tool.variables.rstrip()}"
    atomic.write(os.path.abspath(path), tool.variables.encode())
    return f"{path} now has the variables for your role:\n\n{tool.variables.rstrip()}"


def tool_that_writes(view: ClusterView) -> OtherTool | None:
    """It is told by the comments at the top of gres.conf. The role of OpenHPC writes none, but marks slurm.conf."""
    lines = view.gres_conf.start.source.text[:2048].lower().splitlines()[:8]
    comments = " ".join(line for line in lines if line.lstrip("\ufeff \t").startswith("#"))
    if "written by gresgen" in comments:
        return None
    if "maintained by ansible - all modifications" in comments:
        return OtherTool("The role galaxyproject.slurm", _DATA + _GALAXY)
    if any(line.value.startswith("nodegroup_") for line in view.slurm_conf.lines_with("nodeset")):
        return OtherTool("The role stackhpc.openhpc", _DATA + _OPENHPC)
    found = re.search(r"\b(ansible|puppet|chef|salt|cfengine)", comments)
    if found is None or not re.search("managed|maintained|generated|controlled|do not (edit|modify)", comments):
        return None
    return OtherTool(found[1].capitalize(), _DATA + _ANY_ROLE if found[1] == "ansible" else "")
