"""Read from a class of nodes' lines the settings that say the same."""

import glob
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from gresgen.adopt.cards import OfferedCard
from gresgen.cluster.offer import ACCOUNTING_DETECTORS
from gresgen.common import gres_flags
from gresgen.common.node_cores import COUNT_KEYS
from gresgen.common.slurm_releases import SOCKET_PARAMETERS, Since
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.formats.slurm_node_line import SPELLING
from gresgen.normalize.model import Gpu
from gresgen.plan.node_class import NodeClass
from gresgen.targets.slurm.other_gres import spread

Value = TypeVar("Value")


class SettingChoice(NamedTuple):
    """The value of one setting, with the comment that stands above it."""

    value: Any
    why: str
    # Whether it may stand at the top of the settings, where it also holds for nodes that come later.
    suits_fleet: bool = True


# By the setting's path, such as ("slurm", "sockets").
SettingChoices = dict[tuple[str, ...], SettingChoice]

CORES = ("slurm", "cores")
NODE_LINES = ("slurm", "node_lines")
_WITHOUT_CORES_TODAY = (
    "Today your jobs can have more cores than are near their GPUs, and with true Slurm refuses some of those jobs. "
    "But true gives jobs the cores near their GPU, which makes many of them faster."
)


def settings_of(choices: SettingChoices) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for (*sections, key), choice in choices.items():
        section = settings
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = choice.value
    return settings


def candidates(nodes: NodeClass, cards: list[OfferedCard]) -> Iterator[SettingChoices]:
    """Settings that may keep these nodes as they are, the best first."""
    common = _types(cards) | _left_out(nodes, cards) | _sockets(nodes)
    for listing, shares in itertools.product(_ways_to_list(nodes, cards), _ways_to_share(nodes, cards)):
        choices = common | shares | _other_gres(nodes) | listing
        if reason := _reason_against_cores(nodes):
            yield choices | {CORES: SettingChoice(False, reason)}
        else:
            yield choices
            # A node that comes later may have Cores=, or be new, and then should not go without.
            yield choices | {CORES: SettingChoice(False, _WITHOUT_CORES_TODAY, suits_fleet=False)}


def node_parameters(nodes: NodeClass) -> SettingChoices:
    """The settings that give gresgen's node line all that the site's says."""
    spec, real = nodes.line.spec, nodes.hardware.topology
    said: dict[str, Any] = {"realmemory": None}
    said |= {key: value for key, value in nodes.parameters.items() if key not in (*COUNT_KEYS, "gres")}
    if real and spec.topology.threads != real.threads:
        said["threadspercore"] = str(spec.topology.threads)
    if real and spec.cpus != real.cores * spec.topology.threads:
        said["cpus"] = str(spec.cpus)
    why = "What your node lines say besides the hardware."
    return {
        ("slurm", "node_parameters", SPELLING.get(key, key)): SettingChoice(_number_or_text(value), why)
        for key, value in said.items()
    }


def _number_or_text(value: str | None) -> int | str | None:
    return int(value) if value and value.isascii() and value.isdecimal() and value == str(int(value[:18])) else value


def _by_pattern(pairs: list[tuple[Gpu, Value]]) -> dict[str, Value]:
    """Name cards by their model where all of that model have the same value, and else by their address."""
    of_model = defaultdict(set)
    for gpu, value in pairs:
        of_model[gpu.model].add(value)
    return {
        glob.escape(gpu.model) if gpu.model and len(of_model[gpu.model]) == 1 else gpu.pci: value
        for gpu, value in pairs
    }


def _types(cards: list[OfferedCard]) -> SettingChoices:
    if not any(card.type for card in cards):
        return {("slurm", "typed"): SettingChoice(False, "Gres= has no Type, so the GPUs get none.")}
    patterns = _by_pattern([(card.gpu, card.type) for card in cards if not card.gpu.mig_mode])
    addresses = {card.gpu.pci for card in cards}
    why = "The Type names that your users ask for."
    return {
        ("types", pattern): SettingChoice(name, why, pattern not in addresses) for pattern, name in patterns.items()
    }


def _left_out(nodes: NodeClass, cards: list[OfferedCard]) -> SettingChoices:
    offered, vendors = {card.gpu.index for card in cards}, {card.gpu.vendor for card in cards}
    # Another vendor's cards that follow the listed ones get no lines anyway.
    counts_all = _needs_confinement(nodes, cards)
    addresses = {
        gpu.pci: None
        for gpu in nodes.hardware.gpus
        if gpu.index not in offered and (counts_all or gpu.vendor in vendors or gpu.index < min(offered, default=0))
    }
    why = "Your files leave these cards out. They are now closed to jobs and to logins, and shift no other card."
    return {("withhold",): SettingChoice(list(addresses), why, suits_fleet=False)} if addresses else {}


def _sockets(nodes: NodeClass) -> SettingChoices:
    parameters = f"{nodes.node.slurm_conf.value('slurmdparameters').lower()},{nodes.line.spec.parameters}"
    choices: SettingChoices = {}
    for kind, (word, since) in SOCKET_PARAMETERS.items():
        if word in parameters and nodes.node.release.slurmd_has(since):
            choices.setdefault(("slurm", "sockets"), SettingChoice(kind, f"slurm.conf has {word}."))
    if "allow_ecores" in parameters:
        choices["slurm", "allow_ecores"] = SettingChoice(True, "slurm.conf has allow_ecores.")
    return choices


def _reason_against_cores(nodes: NodeClass) -> str | None:
    node, said, real = nodes.node, nodes.line.spec.topology, nodes.hardware.topology
    if "linear" in node.slurm_conf.select_type(node.version):
        return "select/linear would refuse a job whose GPU is near only some of the cores."
    if real is None or said == real:
        return None
    only_threads_differ = (said.sockets, said.cores) == (real.sockets, real.cores)
    pins_rightly = real.sockets == 1 or node.release.slurmd_has(Since.PINS_BY_REAL_THREADS)
    # AutoDetect counts cores by the line's threads, and would then disagree with ours.
    if only_threads_differ and pins_rightly and not node.detector:
        return None
    counts = "Sockets={} CoresPerSocket={} ThreadsPerCore={}".format(*real)
    return f"The node line counts CPUs otherwise than the hardware. To bind cores, write {counts} and set this to true."


def _needs_confinement(nodes: NodeClass, cards: list[OfferedCard]) -> bool:
    is_mixed = len({card.gpu.vendor for card in cards}) > 1 or any(card.gpu.mig_mode for card in cards)
    return bool(nodes.node.confined) and (is_mixed or _types_alternate(cards))


def _types_alternate(cards: list[OfferedCard]) -> bool:
    types = [card.type for card in sorted(cards, key=lambda card: card.gpu.index)]
    return len(list(itertools.groupby(types))) > len(set(types))


def _ways_to_list(nodes: NodeClass, cards: list[OfferedCard]) -> Iterator[SettingChoices]:
    """AutoDetect if the site has one that accounts for usage, and then static lines."""
    node, has_mig = nodes.node, any(card.gpu.mig_mode for card in cards)
    confined: SettingChoices = {}
    if node.confined:
        confined["slurm", "constrain_devices"] = SettingChoice(
            True, "Jobs see only their own GPUs (ConstrainDevices=yes)."
        )
    if node.detector in ACCOUNTING_DETECTORS:
        why = "AutoDetect=nvml stays, with its accounting"
        if any(line.entry.has_file for line in node.lines_of.get("gpu", ())) and not has_mig:
            # A Slurm without NVML goes by the lines, and the facts do not always tell which kind this one is.
            yield (
                confined
                | {("slurm", "cross_check"): SettingChoice(True, f"{why} and its lines.")}
                | _flags(nodes, cards)
            )
        else:
            yield confined | {("slurm", "autodetect"): SettingChoice(True, f"{why}.")}
    static = confined | _flags(nodes, cards)
    if has_mig:
        static["slurm", "mig"] = SettingChoice("static", "MIG instances are listed, and not left to AutoDetect.")
    elif node.confined and _types_alternate(cards):
        static["slurm", "interleaved_types"] = SettingChoice("constrained", "The Types alternate in PCI order.")
    yield static


def _written_flags(nodes: NodeClass, name: str) -> list[str]:
    lines = nodes.node.lines_of.get(name, ())
    return sorted({flag for line in lines for flag in gres_flags.flags_of(line.entry.flags or "", nodes.node.version)})


def _flags(nodes: NodeClass, cards: list[OfferedCard]) -> SettingChoices:
    written = _written_flags(nodes, "gpu")
    usual = sorted({VENDORS[card.gpu.vendor].slurm_env_flag for card in cards})
    has_variables = bool(gres_flags.ENV_FLAGS.keys() & written)
    if gres_flags.NO_ENV not in written and (has_variables or usual != [NVIDIA.slurm_env_flag] or nodes.node.detector):
        # Jobs need their vendor's variable, and ROCm must not get the others' too.
        written = sorted({*written, *usual})
    why = "The Flags= of your GPU lines." if written else "No Flags=, so jobs still get every vendor's variable."
    return {} if written == usual else {("slurm", "flags"): SettingChoice(written, why)}


def _ways_to_share(nodes: NodeClass, cards: list[OfferedCard]) -> list[SettingChoices]:
    """A total if the site has one, and then each card's count. In a new order, a total's remainder may change Type."""
    as_written, by_card = (_shares(nodes, cards, keeps_total) for keeps_total in (True, False))
    return [as_written] if as_written == by_card else [as_written, by_card]


def _shares(nodes: NodeClass, cards: list[OfferedCard], keeps_total: bool) -> SettingChoices:
    node = nodes.node
    choices: SettingChoices = {}
    for name, key in (("shard", "shards"), ("mps", "mps")):
        if not (node.is_shared(name) and node.configured_count(name) and cards):
            continue
        pairs = sorted(zip(cards, _share_counts(nodes, name, cards), strict=True), key=lambda pair: pair[0].gpu.index)
        counts = [count for _, count in pairs]
        sharing: dict[str, Any]
        if len(set(counts)) == 1 and counts[0]:
            sharing = {"per_gpu": counts[0]}
        elif (keeps_total and [record.files for record in node.matched[name].records] == [()]) or not any(counts):
            sharing = {"total": node.configured_count(name)}
        else:
            patterns = _by_pattern([(card.gpu, count) for card, count in pairs])
            sharing = {"per_gpu": {pattern: count for pattern, count in patterns.items() if count}}
        if any(request.type for request in node.requests[name]):
            sharing["typed"] = True
        if flags := _written_flags(nodes, name):
            sharing["flags"] = flags
        choices["slurm", key] = SettingChoice(sharing, f"The {name} counts of your Gres=.")
    return choices


def _share_counts(nodes: NodeClass, name: str, cards: list[OfferedCard]) -> list[int]:
    counts: Counter[int] = Counter()
    for record in nodes.node.matched[name].records:
        # Slurm spreads an amount that names no file.
        among = [
            position
            for position, card in enumerate(cards)
            if (card.files == record.files if record.files else record.type in (None, card.type))
        ]
        counts.update(dict(zip(among, spread(record.amount, len(among)), strict=True)) if among else {})
    return [counts[position] for position in range(len(cards))]


def _other_gres(nodes: NodeClass) -> SettingChoices:
    node = nodes.node
    names = [name for name in node.requests if name != "gpu" and not node.is_shared(name)]
    entries = [entry for name in names for entry in _gres_entries(nodes, name)]
    return {("slurm", "gres"): SettingChoice(entries, "The other GRES of these nodes.")} if entries else {}


def _gres_entries(nodes: NodeClass, name: str) -> Iterator[dict[str, Any]]:
    node = nodes.node
    lines, requests = [line.entry for line in node.lines_of.get(name, ())], node.requests[name]
    is_typed = any(request.type for request in requests)
    written = nodes.parameters["gres"].split(",")
    no_consume = any(entry.startswith(f"{name}:") and ":no_consume" in entry for entry in written)
    entries: list[dict[str, Any]]
    if any(line.has_file for line in lines):
        entries = [
            {"type": is_typed and line.type, "file": line.file, "cores": line.cores, "links": line.links}
            for line in lines
        ]
    else:
        amounts: Counter[str | None] = Counter()
        for request in requests:
            amounts[request.type] += request.amount
        cores = {line.type if is_typed else None: line.cores for line in lines}
        entries = [
            {"type": type_name, "count": _with_unit(amount), "cores": cores.get(type_name)}
            for type_name, amount in (+amounts).items()
        ]
    for entry in entries:
        whole = {"name": name, **entry, "flags": _written_flags(nodes, name), "no_consume": no_consume}
        yield {key: value for key, value in whole.items() if value}


def _with_unit(amount: int) -> int | str:
    units = [(unit, 1 << 10 * power) for power, unit in enumerate("KMGT", 1)]
    return next((f"{amount // size}{unit}" for unit, size in reversed(units) if amount % size == 0), amount)
