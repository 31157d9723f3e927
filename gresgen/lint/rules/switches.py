"""Rules for the trees of switches in topology.conf and topology.yaml."""

import graphlib

from gresgen.cluster.topology import Switch, TreeTopology
from gresgen.formats.problems import clip
from gresgen.formats.slurm_numbers import BAD_VALUE_IS_FATAL, read_number, why_not_a_number
from gresgen.lint.findings import Hits, RuleSet
from gresgen.util.hostlist import fold

MAX_NAME_LENGTH = 64

RULES: RuleSet[TreeTopology] = RuleSet("Slurm's switches", fatal_reason="The controller exits.")


@RULES.fatal(since="25.11", fix="Add a switch, or stop using the plugin.")
def switches_missing(tree: TreeTopology) -> Hits:
    if not tree.switches:
        yield tree.place, "the tree has no switch"


@RULES.fatal(fix="Keep one line for each switch.")
def switch_defined_twice(tree: TreeTopology) -> Hits:
    first: dict[str, Switch] = {}
    for switch in tree.switches:
        if first.setdefault(switch.name, switch) is not switch:
            yield switch.place, f"{clip(switch.name)} is also defined at {first[switch.name].place}"


@RULES.fatal(fix="Define that switch, or take it out of the list. Names match in their letter case.")
def switch_undefined(tree: TreeTopology) -> Hits:
    names = {switch.name for switch in tree.switches}
    for switch in tree.switches:
        if unknown := set(switch.children) - names:
            yield switch.place, f"{clip(switch.name)} has the child {clip(fold(unknown))}, which no line defines"


@RULES.fatal(fix="List each switch only under those that are nearer to the top.")
def switches_in_a_loop(tree: TreeTopology) -> Hits:
    try:
        graphlib.TopologicalSorter({switch.name: switch.children for switch in tree.switches}).prepare()
    except graphlib.CycleError as error:
        loop = error.args[1][::-1]
        place = next(switch.place for switch in tree.switches if switch.name == loop[0])
        yield place, f"{clip(loop[0])} is its own descendant: {clip(', '.join(loop), 200)}"


@RULES.fatal(
    since=BAD_VALUE_IS_FATAL,
    fix="Give a line either Nodes= or Switches=, and write LinkSpeed as a plain number.",
)
def switch_line_invalid(tree: TreeTopology) -> Hits:
    for place, name, _, pairs in tree.switches:
        if pairs is not None and "nodes" in pairs and "switches" in pairs:
            yield place, f"{clip(name)} has both Nodes and Switches"
        if pairs is not None and read_number("number", pairs.get("linkspeed", "1")) is None:
            yield place, f"LinkSpeed={clip(pairs['linkspeed'])} {why_not_a_number('number')}"


@RULES.fatal(since=BAD_VALUE_IS_FATAL, before="25.05", fix="Add Nodes= or Switches=, or remove the line.")
def switch_empty(tree: TreeTopology) -> Hits:
    for place, name, _, pairs in tree.switches:
        if pairs is not None and pairs.keys().isdisjoint(("nodes", "switches")):
            yield place, f"{clip(name)} has neither Nodes nor Switches"


@RULES.fatal(since="24.11", fix="Shorten the name.")
def switch_name_too_long(tree: TreeTopology) -> Hits:
    for place, name, _, pairs in tree.switches:
        if pairs is not None and len(name) > MAX_NAME_LENGTH:
            yield place, f"{clip(name)} has more than {MAX_NAME_LENGTH} characters"
