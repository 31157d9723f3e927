"""Rules about the merge of a node's lines with its Gres= and with what AutoDetect finds."""

from collections import Counter

from gresgen.cluster import merge
from gresgen.cluster.node import SlurmNodeView
from gresgen.common.gres_values import name_hash
from gresgen.common.node_cores import format_mask
from gresgen.common.slurm_releases import Since
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet

# The keys of slurm.conf that can ask for figures from the GPUs, with the values that do.
_GPU_MEASUREMENTS = {
    "accountingstoragetres": {"gres/gpumem", "gres/gpuutil"},
    "acctgatherenergytype": {"acct_gather_energy/gpu"},
}

RULES: RuleSet[SlurmNodeView] = RuleSet("Counts, types and shares", fatal_reason="slurmd exits.")


def _label(name: str, type_name: str | None) -> str:
    return clip(f"{name}:{type_name}" if type_name else name)


def _checks_types(node: SlurmNodeView, reports: int) -> bool:
    """Whether the controller checks types. An older one does only where slurmd reports a GRES in several parts."""
    return reports > 1 or node.release.controller >= "23.11"


@RULES.fatal(fix="Name each device once for each node.")
def file_repeated(node: SlurmNodeView) -> Hits:
    for name, records in node.devices():
        if name not in ("gpu", "nic") and node.version < "24.11":
            continue
        seen: set[str] = set()
        for record in records:
            # MIG instances share their parent's file, which 20.11 does not allow.
            if len(record.files) == 1 or node.version < Since.MIG:
                for path in seen.intersection(record.files):
                    yield record.place, f"{clip(path)} is listed twice"
                seen.update(record.files)


@RULES.drained(fix="Make Gres= and gres.conf agree in count and in type. Each GPU needs a File=, or AutoDetect.")
def count_too_low(node: SlurmNodeView) -> Hits:
    if node.autodetect_unknown or len(node.gpus) >= node.configured_count("gpu"):
        return
    if node.release.controller < "21.08" and "config_overrides" in node.slurm_conf.value("slurmdparameters").lower():
        return
    missing: Counter[str] = Counter()
    for request in node.requests["gpu"]:
        missing[(request.type or "").lower()] += request.amount
    for type_name, configured in missing.items():
        found = sum((gpu.type or "").lower() == type_name for gpu in node.gpus)
        if found < configured:
            label = _label("gpu", type_name)
            yield node.place, f"Gres= has {label}:{configured}, and slurmd finds {found}{_why_too_few(node, type_name)}"


def _why_too_few(node: SlurmNodeView, type_name: str) -> str:
    entries = [line.entry for line in node.lines_of.get("gpu", ())]
    if node.detected:
        return f" (it detects {len(node.detected)}: {clip(', '.join(sorted({r.type or '' for r in node.detected})))})"
    if cause := node.why_nothing_is_detected:
        return f" ({cause})"
    if not entries:
        return " (no gpu line is for this node)"
    if not entries[0].has_file:
        return " (the lines have no File)"
    types = sorted({entry.type or "no Type" for entry in entries})
    return f" (the lines have {clip(', '.join(types))})" if type_name and type_name not in map(str.lower, types) else ""


@RULES.misbound(
    reason="Slurm then gives a job no particular GPU. A confined job can open none, and all others use the first.",
    fix="Take no_consume out. To let jobs share a GPU, use shards (slurm.shards) or MPS (slurm.mps).",
)
def gpu_not_consumed(node: SlurmNodeView) -> Hits:
    if node.line and node.configured_count("gpu"):
        for entry in node.line.spec.pairs["gres"].split(","):
            if entry.startswith("gpu:") and "no_consume" in entry.split(":"):
                yield node.place, f"Gres= has {clip(entry)}"


@RULES.drained(
    reason="slurmd accepts it, but the controller tells letter cases apart, and drains the node.",
    fix="Spell names and types in gres.conf exactly as in slurm.conf.",
)
def letter_case(node: SlurmNodeView) -> Hits:
    for name, lines in node.lines_of.items():
        for place, entry, _ in lines:
            if entry.written_name != name and node.configured_count(name) and (node.line or name == "gpu"):
                yield place, f"Name={clip(entry.written_name or '')} is {clip(name)} in Gres="
    for name, records in node.devices():
        configured = {request.type for request in node.requests.get(name, ())}
        # AutoDetect splits a line's range.
        reports = len(records if node.detector and name == "gpu" else {record.place for record in records})
        for record in records:
            if record.type not in configured and _checks_types(node, reports):
                yield record.place, f"Gres= spells the type {clip(record.type or '')} in another letter case"


@RULES.drained(
    reason="Slurm tells types apart by a weak hash, takes these two for one, and drains the node.",
    fix="Rename one of the types.",
)
def types_collide(node: SlurmNodeView) -> Hits:
    seen: dict[int, str] = {}
    for _, type_name, _ in node.requests.get("gpu", ()):
        if type_name and (other := seen.setdefault(name_hash(type_name), type_name)) != type_name:
            yield node.place, f"the types {clip(other)} and {clip(type_name)} have the same hash"


@RULES.warning(
    reason="Slurm drops the surplus. A device that it drops is open to every job.",
    fix="Raise the count in Gres=, or limit the line with NodeName=.",
)
def count_surplus(node: SlurmNodeView) -> Hits:
    for name, matched in node.matched.items():
        for line in matched.surplus:
            yield line.place, f"gres.conf has more {_label(name, line.entry.type)} than Gres= takes"
    if node.detected and len(node.detected) > node.configured_count("gpu"):
        yield node.place, f"AutoDetect finds {len(node.detected)} GPUs, and Gres= has {node.configured_count('gpu')}"


@RULES.warning(
    reason="Slurm erases the types, so no job can ask for one, and it logs a misleading warning.",
    fix="Name the types in Gres=, or drop Type=.",
)
def types_erased(node: SlurmNodeView) -> Hits:
    lines = node.lines_of.get("gpu")
    if lines and lines[0].entry.type and node.configured_count("gpu") and not node.requests["gpu"][0].type:
        yield lines[0].place, "the lines have Type, and Gres= has none"


@RULES.drained(
    reason="Slurm drops a GPU whose line disagrees with what it detects, and then drains the node.",
    fix="Write the detected value, leave the key out, or set AutoDetect=off.",
)
def autodetect_mismatch(node: SlurmNodeView) -> Hits:
    for configured, detected in node.mismatched:
        if detected.cores and configured.cores not in (None, detected.cores):
            value = f"Cores={clip(format_mask(detected.cores))}"
        else:
            value = f"Links={clip(','.join(map(str, detected.links or ())))}"
        yield configured.place, f"AutoDetect finds {value} for {detected.files[0]}"


@RULES.fatal(
    fix="Give the node GPUs, and either one line with the whole Count of Gres=, or lines with File= that add up to it.",
)
def shares_invalid(node: SlurmNodeView) -> Hits:
    for name, (records, _) in node.matched.items():
        if not records or not node.is_shared(name):
            continue
        if not node.configured_count("gpu") and (node.line or not node.detector):
            yield records[0].place, f"the node has {name} and no GPU"
        elif len(records) > 1 and not all(record.files for record in records):
            listed = sum(line.entry.count or 0 for line in node.lines_of.get(name, ()))
            if listed < (configured := node.configured_count(name)):
                yield records[0].place, f"the lines give {listed} {name}, and Gres= has {configured}"
            else:
                yield records[0].place, f"several {name} lines have no File"


@RULES.drained(
    reason="Slurm drops shares of a file that is no GPU's, and the remainder of a Count, and then drains the node.",
    fix="Name each GPU's File once, as its gpu line does, with a Count that the number of files divides.",
)
def shares_too_few(node: SlurmNodeView) -> Hits:
    for name, (records, _) in node.matched.items():
        if records and node.is_shared(name) and node.gpus and not node.autodetect_unknown:
            given = sum(merge.shares(records, node.gpus))
            if given < node.configured_count(name):
                yield records[0].place, f"{given} of {node.configured_count(name)} {name} fall to a GPU"


@RULES.drained(
    reason="A share has the type of its GPU, whatever its line says, so the controller drains the node.",
    fix="Leave the shares' type out of Gres=, or name the GPUs' types, with File= lines if there are several.",
)
def shares_wrong_type(node: SlurmNodeView) -> Hits:
    if node.autodetect_unknown or not _checks_types(node, len(node.gpus)):
        return
    for name, (records, _) in node.matched.items():
        if node.is_shared(name) and node.gpus and all(gpu.type for gpu in node.gpus):
            given: Counter[str | None] = Counter()
            for gpu, amount in zip(node.gpus, merge.shares(records, node.gpus), strict=True):
                given[gpu.type] += amount
            if given.total() < node.configured_count(name):
                continue
            for _, type_name, amount in node.requests[name]:
                if type_name and given[type_name] < amount:
                    label = _label(name, type_name)
                    yield node.place, f"Gres= has {label}:{amount}, and {given[type_name]} fall to GPUs of that type"
            yield from _types_without_shares(node, name)


def _types_without_shares(node: SlurmNodeView, name: str) -> Hits:
    named = {request.type for request in node.requests[name] if request.amount}
    if named and None not in named and node.release.controller_has(Since.SHARES_FOR_EVERY_TYPE):
        for type_name in dict.fromkeys(gpu.type for gpu in node.gpus if gpu.type not in named):
            yield node.place, f"{name} has types in Gres=, and there is no {_label(name, type_name)}"


@RULES.warning(
    reason="Slurm groups lines by the order of types in Gres=, and puts Name= lines before NodeName= lines. "
    "If the lines are in PCI order, jobs get the wrong GPU.",
    fix="List types in Gres= in the order of the lines, and use one style of line. Given the nodes' facts, lint "
    "tells which order is right.",
)
def order_changed(node: SlurmNodeView) -> Hits:
    if node.hardware or node.autodetect_unknown or node.detected is not None or node.confined:
        return
    position = {line.place: number for number, line in enumerate(node.lines)}
    for before, gpu in zip(node.gpus, node.gpus[1:], strict=False):
        if position[gpu.place] < position[before.place] and gpu.files != before.files:
            yield gpu.place, f"Slurm numbers {clip(gpu.files[0])} after {clip(before.files[0])}"
            return


@RULES.warning(
    reason="Jobs get a number in place of the instance's UUID, which is right only where they see no other device.",
    fix="Use AutoDetect=nvml, or set ConstrainDevices=yes with TaskPlugin=task/cgroup.",
)
def mig_static(node: SlurmNodeView) -> Hits:
    for gpu in node.gpus:
        if "nvidia-caps" in gpu.files[-1] and not node.detector and not node.confined:
            yield gpu.place, "a MIG instance is listed without AutoDetect"


@RULES.warning(
    reason="Slurm measures GPUs through the vendor's library, which it loads only under AutoDetect. It records 0.",
    fix="Use AutoDetect=nvml or rsmi on these nodes, or stop tracking the figure.",
)
def usage_needs_autodetect(node: SlurmNodeView) -> Hits:
    if not node.configured_count("gpu") or node.detector not in (None, "nvidia"):
        return
    for key, wanted in _GPU_MEASUREMENTS.items():
        if asked := node.slurm_conf.words_of(key) & wanted:
            state = "AutoDetect=nvidia measures nothing" if node.detector else "there is no AutoDetect"
            yield node.slurm_conf.settings[key].place, f"{' and '.join(sorted(asked))} is asked for, and {state}"
