"""Under `slurm.gres_conf: site`: the lines for the site's tool, and the files that it will make of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set

from gresgen.cluster.slurm_conf import NodeLine
from gresgen.common.node_cores import COUNT_KEYS
from gresgen.common.order_scripts import is_our_prolog
from gresgen.common.slurm_releases import SOCKET_PARAMETERS
from gresgen.errors import GresgenError
from gresgen.formats.slurm_edits import Edits, edited_text
from gresgen.formats.slurm_node_line import LIST_KEYS, written_value
from gresgen.normalize.model import Fleet, Hardware
from gresgen.plan.install.kept_lines import HEADING, kept_gres_lines, kept_node_lines, nodes_in
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.state.slurm_data import Line, SlurmData, SlurmLines, folded, is_whole, with_data
from gresgen.targets import slurm
from gresgen.targets.rendering import HEADER, Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.new_cluster import slurmd_parameters
from gresgen.util.hostlist import fold

_OUR_PARAMETERS = {"allow_ecores", *(word for word, _ in SOCKET_PARAMETERS.values())}
_NOT_BY_TEXT = {"gres", *COUNT_KEYS, *LIST_KEYS}
_FIRST_LINE = "# These lines come from gresgen's data, and another tool writes this file."


def lines_of_files(fleet: Fleet, gres_conf: str, nodes_conf: str, left_out: Collection[str]) -> SlurmLines:
    """The lines of files that were rendered without a look at the cluster. The nodes `left_out` keep their Gres=."""
    classes = slurm.slurm_classes(fleet, set(left_out))
    settings = _settings(slurm.gres_types(fleet, classes), slurmd_parameters(fleet)[0])
    return SlurmLines(_unmarked(gres_conf), _unmarked(nodes_conf), _gres_of_own_lines(fleet, classes, {}), settings)


def lines_for_tool(
    rendering: Rendering, known: KnownFleet, left_out: Collection[str], removed: Collection[str]
) -> SlurmLines:
    """Our lines, and the installed ones of each node that gets none from us. The tool writes one text for all hosts."""
    fleet, conf = rendering.fleet, known.reference.slurm_conf
    classes = slurm.slurm_classes(fleet, left_out)
    replaced = set(removed).union(*classes.values())
    # The tool's own variables may lack a node that the data has had. Only one with `targets: []` is the site's alone.
    others = {*left_out, *conf.gpu_nodes(), *(known.approved.data.by_node if known.approved else ())} - replaced
    kept = {name for name in others & conf.line_of.keys() if "slurm" in fleet.site.for_node(name).targets}
    whole = {name for name in kept if fleet.site.for_node(name).slurm.node_lines == "gresgen"}
    installed = {name: conf.node_lines[conf.line_of[name]].spec.pairs.get("gres", "") for name in kept - whole}
    prologs = (line.value for line in conf.lines_with("taskprolog") if line.place.source.path.endswith("/nodes.conf"))
    prolog, gres_types = next(filter(is_our_prolog, prologs), None), conf.gres_types() or ()
    nodes_conf = slurm.nodes_conf(rendering, classes, more_gres_types=gres_types, task_prolog=prolog)
    # These words change how every node counts its cores, so in a cluster that exists the data only follows them.
    parameters = sorted(conf.words_of("slurmdparameters") & _OUR_PARAMETERS)
    return SlurmLines(
        gres_conf=_unmarked(slurm.gres_conf(rendering, classes) + _kept_gres_lines(known, replaced)),
        nodes_conf=_unmarked(nodes_conf + kept_node_lines(conf.node_lines, conf.line_of.keys() - whole)),
        gres_of_own_lines=_gres_of_own_lines(fleet, classes, installed),
        settings=_settings(
            slurm.gres_types(fleet, classes, gres_types),
            parameters if known.reference.has_slurm_conf else slurmd_parameters(fleet)[0],
            prolog,
        ),
    )


def marked(lines: list[str]) -> str:
    """The text for a file that gresgen itself writes."""
    return "".join(f"{line}\n" for line in (HEADER, *lines[1:]))


def _unmarked(text: str) -> list[str]:
    """With our mark, a removal would take the tool's file for ours."""
    return [_FIRST_LINE, *(line for line in text.splitlines() if line != HEADER)] if text else []


def _settings(gres_types: list[str], parameters: list[str], task_prolog: str | None = None) -> Line:
    values = {"GresTypes": ",".join(gres_types), "SlurmdParameters": ",".join(parameters), "TaskProlog": task_prolog}
    return {key: value for key, value in values.items() if value}


def _gres_of_own_lines(fleet: Fleet, classes: Mapping[Hardware, list[str]], kept: Mapping[str, str]) -> dict[str, str]:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for hardware, names in classes.items():
        if hardware.settings.slurm.node_lines == "site":
            nodes[",".join(lay_out_fleet(fleet)[hardware].gres)] += names
    for name, gres in kept.items():
        nodes[gres].append(name)
    return {fold(nodes[gres]): gres for gres in sorted(nodes)}


def _kept_gres_lines(known: KnownFleet, replaced: Set[str]) -> str:
    """Each node keeps the lines of the file that it reads. Raises GresgenError if those of one are not known."""
    reference = known.reference
    readers: defaultdict[SlurmCopy, set[str]] = defaultdict(set)
    for name in known.hosts.keys() - replaced:
        own = known.hosts[name].slurm.own_copy
        if own and own.gres_path in own.texts and own.gres_lines_of(name) != reference.gres_lines_of(name):
            readers[own].add(name)
    unseen = known.play.inventory.intersection(reference.slurm_conf.gpu_nodes()).difference(replaced, known.hosts)
    if not (reference.is_configless or reference.parsed.gres_conf.autodetect) and (
        lacking := [name for name in unseen if not reference.gres_lines_of(name)]
    ):
        raise GresgenError(
            f"{fold(lacking)}: their gres.conf lines are only in their own files, and your tool would write a file "
            "without them. So nothing was changed. Run the play on these nodes too"
        )
    texts = [kept_gres_lines(reference.parsed, {*replaced}.union(*readers.values()))]
    for copy, names in readers.items():
        texts.append(kept_gres_lines(copy.parsed, (nodes_in(copy) | copy.slurm_conf.line_of.keys()) - names))
    return HEADING + "".join(text.removeprefix(HEADING) for text in texts) if any(texts) else ""


def as_tool_writes(copy: SlurmCopy, data: SlurmData) -> SlurmCopy:
    """The files once the tool has run. If they would mean the same, this very copy."""
    after = _with_lines(copy, data)
    names = nodes_in(copy).union(nodes_in(after), data.by_node)
    is_same = set(after.parsed.gres_types) <= set(copy.parsed.gres_types) or not copy.has_slurm_conf
    return copy if is_same and all(meaning_for(name, copy) == meaning_for(name, after) for name in names) else after


def meaning_for(name: str, copy: SlurmCopy) -> object:
    """What the files say of a node. Tools sort the keys, and spell the counts of CPUs in their own way."""
    conf = copy.slurm_conf
    pairs = conf.node_lines[conf.line_of[name]].spec.pairs if name in conf.line_of else {}
    return copy.lines_of(name), {key: pairs[key] for key in pairs.keys() - _NOT_BY_TEXT}


def _with_lines(copy: SlurmCopy, data: SlurmData) -> SlurmCopy:
    """A node line keeps each key that the data does not have."""
    texts = {copy.gres_path: data.gres_text}
    if copy.has_slurm_conf:
        conf, main = copy.slurm_conf, f"{copy.folder}/slurm.conf"
        edits: Edits = {each.place: [] for each in conf.lines_with("grestypes")}
        for line in conf.node_lines:
            if not data.by_node.keys().isdisjoint(line.names):
                edits[line.place] = _written(with_data(_as_mapping(line), data.by_node))
        texts |= {source.path: edited_text(source, edits) for source in {place.source for place in edits}}
        new = (line for name, line in data.by_node.items() if name not in conf.line_of and is_whole(line))
        added = _written([{"GresTypes": data.settings["GresTypes"]}, *folded(new)])
        texts[main] = "".join([texts.get(main, copy.texts[main]), "\n", *added])
    return copy.with_texts(texts)


def _as_mapping(line: NodeLine) -> Line:
    return {"NodeName": ",".join(line.names)} | {key: written_value(value) for key, value in line.spec.pairs.items()}


def _written(lines: Iterable[Line]) -> list[str]:
    return [" ".join(f"{key}={value}" for key, value in line.items()) + "\n" for line in lines]
