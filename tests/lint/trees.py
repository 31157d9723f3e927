"""Trees of switches for the nodes g[1-4], each with the rule that it breaks and the tested releases that exit on it."""

from tests.rig.slurm import BASE_CONF

LEAF = "SwitchName=low Nodes=g[1-4]\n"
EVERY = ("20.11", "22.05", "24.11", "26.05")
TREES = {
    "right": (f"{LEAF}SwitchName=top Switches=low LinkSpeed=10k\n", None, ()),
    "a node without a line": ("SwitchName=low Nodes=g[1-9]\n", None, ()),
    "an undefined child": (f"{LEAF}SwitchName=top Switches=low,other\n", "switch-undefined", EVERY),
    "a child in capitals": (f"{LEAF}SwitchName=top Switches=LOW\n", "switch-undefined", EVERY),
    "its own child": (f"{LEAF}SwitchName=top Switches=top\n", "switches-in-a-loop", EVERY),
    "a loop": (f"{LEAF}SwitchName=a Switches=b,low\nSwitchName=b Switches=a\n", "switches-in-a-loop", EVERY),
    "a name twice": (LEAF * 2, "switch-defined-twice", EVERY),
    "an unknown key": ("SwitchName=low Nodes=g1 Speed=1\n", "unknown-key", EVERY),
    "an unknown line": (f"{LEAF}Levels=2\n", "topology-plugin-mismatch", EVERY),
    "a falling range": ("SwitchName=low Nodes=g[4-1]\n", "node-list-invalid", EVERY),
    "nodes and switches": (f"{LEAF}SwitchName=top Nodes=g1 Switches=low\n", "switch-line-invalid", EVERY[1:]),
    "a unit": ("SwitchName=low Nodes=g1 LinkSpeed=100G\n", "switch-line-invalid", EVERY[1:]),
    "no children": (f"{LEAF}SwitchName=spare\n", "switch-empty", EVERY[1:3]),
    "a long name": (LEAF.replace("low", "s" * 65), "switch-name-too-long", EVERY[2:]),
    "no switch": ("# Nothing yet\n", "switches-missing", EVERY[3:]),
}
TREE = "- topology: net\n  tree:\n    switches:\n    - {switch: low, nodes: 'g[1-4]'}\n"
BLOCK = "- topology: racks\n  block:\n    blocks:\n    - {block: one, nodes: 'g[1-4]'}\n"
# topology.yaml, the end of the node line and of the partition's, and the rule.
YAML_CASES = {
    "right": (TREE + BLOCK, "Topology=net:low,racks:one", "Topology=racks", None),
    "children beside nodes": (TREE + "    - {switch: top, children: gone, nodes: g1}\n", "", "", None),
    "an undefined child": (TREE + "    - {switch: top, children: gone}\n", "", "", "switch-undefined"),
    "no name": (TREE + "    - {nodes: g1}\n", "", "", "topology-yaml-invalid"),
    "a partition's topology": (TREE, "", "Topology=Net", "topology-undefined"),
    "a node's topology": (TREE, "Topology=racks:one", "", "topology-undefined"),
    "a node's switch": (TREE, "Topology=net:gone", "", "topology-undefined"),
    "a node's block": (BLOCK, "Topology=racks:gone", "", "topology-undefined"),
}


def slurm_conf(plugin="tree", of_nodes="", of_partition=""):
    return (
        BASE_CONF.format(name="rig")
        + (f"TopologyPlugin=topology/{plugin}\n" if plugin else "")
        + f"NodeName=g[1-4] NodeAddr=127.0.0.[11-14] {of_nodes}\nPartitionName=all Nodes=ALL {of_partition}\n"
    )
