"""The detection of each kind of change, as users would meet it. kinds.py says what follows from each."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gresgen.cluster.offer import BoundGpu, ClassOffer, NodeOffer
from gresgen.cluster.placement import first_worse_job, score
from gresgen.cluster.view import ClusterView
from gresgen.common.gres_values import count_of
from gresgen.common.node_cores import format_mask
from gresgen.formats.problems import clip
from gresgen.formats.slurm import Statement
from gresgen.formats.slurm_node_line import SPELLING

Direction = Literal["less", "more"]
_VARIABLES = {
    "nvidia_gpu_env": "CUDA_VISIBLE_DEVICES",
    "amd_gpu_env": "ROCR_VISIBLE_DEVICES",
    "opencl_env": "GPU_DEVICE_ORDINAL",
    "intel_gpu_env": "ZE_AFFINITY_MASK",
}
_PARTITION_KEYS = ("partitionname", "nodeset")


class Difference(NamedTuple):
    """One change on a node, which cannot be split into smaller ones."""

    text: str
    # Whether a request that ran may now fail or mean something else, or a card that was kept from jobs is opened.
    needs_consent: bool
    # Set if lost or added hardware would give just this change. Rearranged hardware counts as added.
    direction: Direction | None = None
    # Whether it comes from gres.conf, which only the node's own copy tells.
    in_gres_conf: bool = False
    # Whether an edit of the settings is no consent to it, because a mistaken edit is its likeliest cause.
    needs_allow: bool = False


def in_membership(before: NodeOffer | None, after: NodeOffer | None) -> Iterator[Difference]:
    """None stands for a node that Slurm does not have."""
    if after and not before:
        yield Difference(f"new in Slurm, with {_gpus(after.shared.gpus)}", False)
    elif before and not after:
        yield Difference("no longer in Slurm", True)


def _gpus(gpus: Iterable[tuple[str, int]]) -> str:
    return ",".join(f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in gpus) or "no GPUs"


def in_types(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    old, new = dict(before.shared.gpus), dict(after.shared.gpus)
    if old == new:
        yield from _in_cards_of_types(before.shared, after.shared, needs_consent=True)
    gained = [name for name in new if name not in old]
    if not gained:
        return
    lost = [name for name in old if new.get(name, 0) < old[name]]
    for position, name in enumerate(lost):
        successors = [gained[position]] if len(gained) == len(lost) else gained
        # A request without a Type runs on typed GPUs too.
        yield Difference(_describe_renaming(name, ", ".join(filter(None, successors))), bool(name))


def _in_cards_of_types(old: ClassOffer, new: ClassOffer, needs_consent: bool) -> Iterator[Difference]:
    """The Types that move to other cards. To put crossed Types right needs no consent, and any other move does."""
    was, now = old.typed_cards, new.typed_cards
    if was is None or now is None or needs_consent == (was.are_crossed and not now.are_crossed):
        return
    for name in sorted({name for _, name in now.listed - was.reached}.intersection(name for _, name in was.listed)):
        source, target = (" ".join(sorted(pci for pci, each in side.listed if each == name)) for side in (was, now))
        text = f"the Type {name} moves from the cards at {clip(source, 200)} to those at {clip(target, 200)}"
        yield Difference(text, needs_consent, "more", in_gres_conf=True, needs_allow=True)


def _describe_renaming(before: str, after: str) -> str:
    if not before:
        return f"the GPUs get the Type {after}"
    return f"the Type {before} becomes {after}" if after else f"the GPUs lose the Type {before}"


def in_gpu_counts(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    old, new = dict(before.shared.gpus), dict(after.shared.gpus)
    if new.keys() - old.keys():
        # Under new Types, only the totals can be compared.
        old, new = {"": sum(old.values())}, {"": sum(new.values())}
    for name, count in old.items():
        text = f"{_gpus([(name, count)])} becomes {_gpus([(name, new.get(name, 0))])}"
        if new.get(name, 0) < count:
            yield Difference(text, True, "less")
        elif new.get(name, 0) > count:
            effect = "" if after.shared.has_mig_instances else ", which opens a card that jobs could not ask for"
            yield Difference(text + effect, True, "more")


def in_other_gres(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    old, new = before.shared, after.shared
    yield from _in_amounts(old, new)
    yield from _in_spread_of_shares(old, new)
    # AutoDetect sets its vendor's variable without a flag.
    still_set = {f"gpu Flags={flag}" for flag in new.env_flags or ()}
    for detail in sorted(old.gres_details - new.gres_details - still_set):
        # The flags of GPUs go with the last GPU.
        if new.gpus or not detail.startswith("gpu "):
            yield Difference(f"loses {clip(detail)}", True, in_gres_conf=True)


def _in_amounts(old: ClassOffer, new: ClassOffer) -> Iterator[Difference]:
    before, after = dict(old.other_gres), dict(new.other_gres)
    for name in sorted({*before, *after}):
        was, now = before.get(name, 0), after.get(name, 0)
        # Shares go with their GPUs.
        follows_gpus = name.partition(":")[0] in ("shard", "mps") and old.gpus != new.gpus and bool(now or not new.gpus)
        if was != now:
            yield Difference(f"{name}:{was} becomes {name}:{now}", now < was, "less" if follows_gpus else None)


def _in_spread_of_shares(old: ClassOffer, new: ClassOffer) -> Iterator[Difference]:
    for name, was in old.largest_shares:
        now = dict(new.largest_shares).get(name, was)
        # A smaller total is a change of its own.
        if now < was and _total(new, name) >= _total(old, name):
            yield Difference(f"a GPU has at most {name}:{now}, where one had {was}", True, in_gres_conf=True)
    if (dict(old.gpus), old.other_gres) != (dict(new.gpus), new.other_gres):
        return
    # Gres= is the same, and each model would take another number of jobs.
    for name, was in old.shares_by_type:
        if (now := dict(new.shares_by_type).get(name, was)) < was:
            yield Difference(f"{name}:{was} becomes {now}", False, in_gres_conf=True)


def _total(offer: ClassOffer, name: str) -> int:
    """The amount of a GRES, over all of its Types."""
    return sum(amount for each, amount in offer.other_gres if each.partition(":")[0] == name)


def in_accounting(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    had = before.shared.has_accounting
    if had != after.shared.has_accounting:
        text = f"{'loses' if had else 'gains'} GPU usage accounting and --gpu-freq"
        yield Difference(text, had, in_gres_conf=True)


def in_environment(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    """Without Flags=, Slurm sets every vendor's variable. The loss of a flag that was written is in_other_gres()."""
    was, now = before.shared.env_flags, after.shared.env_flags
    if was is None or now is None:
        return
    for verb, flags in (("no longer get", was - now), ("now get", now - was)):
        if flags:
            variables = ", ".join(_VARIABLES[flag] for flag in sorted(flags))
            yield Difference(f"with the new Flags=, jobs {verb} {variables}", False, in_gres_conf=True)


def in_flags_until_restart(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    was, now = before.shared.flags_until_restart, after.shared.flags_until_restart
    if was is not None and now and was != now:
        text = "this release's slurmd takes the new Flags= only at a restart, and exits at a reconfigure"
        yield Difference(text, False, in_gres_conf=True)


def in_use_of_cores(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    """Cores= that goes, or that leaves a job fewer cores near its GPUs, whether it is new or mends the site's."""
    old, new = before.shared, after.shared
    if new.enforces_cores and not old.enforces_cores:
        text = "with ENFORCE_BINDING_GRES, a job can no longer have more cores than are near its GPUs"
        yield Difference(text, True, in_gres_conf=True)
    elif _is_free(old) and _is_tied(new):
        text = "the GPUs get Cores=, so Slurm refuses some jobs that need more cores than are near their GPUs"
        yield Difference(text, True, in_gres_conf=True)
    elif narrowed := next(_with_fewer_near_cores(old, new), None):
        text = f"with the new Cores=, {narrowed}, so Slurm refuses some large jobs"
        # Other sockets come from the BIOS or from slurm.sockets, and so the admin has chosen them.
        yield Difference(text, _sockets(old) == _sockets(new), in_gres_conf=True)
    elif _is_tied(old) and _has_no_cores(new):
        text = (
            "the GPUs lose Cores=, but a controller newer than 22.05 may remember their sockets, and go on refusing "
            "large jobs. If `scontrol show node` still has (S:...) after the restart, drain the node, restart Slurm "
            "once without its Gres=, and once more with it"
        )
        yield Difference(text, False, in_gres_conf=True)


def _is_free(offer: ClassOffer) -> bool:
    """Whether every GPU job can have all cores. A Cores= that names them all, or that Slurm drops, allows that too."""
    return bool(offer.near_cores) and not _is_tied(offer)


def _is_tied(offer: ClassOffer) -> bool:
    return offer.near_cores is None or any(shares[0] < 1 for _, shares in offer.near_cores)


def _with_fewer_near_cores(old: ClassOffer, new: ClassOffer) -> Iterator[str]:
    """The requests that have less of the node near their GPUs. That GPUs are lost is a change of its own."""
    before = dict(old.near_cores or ())
    for name, shares in new.near_cores or ():
        if len(before.get(name, ())) <= len(shares):
            for count, (was, now) in enumerate(zip(before.get(name, ()), shares, strict=False), 1):
                if now < was:
                    request = _gpus([(name, count)])
                    yield f"{request} is near {float(now):.0%} of the cores, and was near {float(was):.0%}"


def _sockets(offer: ClassOffer) -> int | None:
    return offer.registration.topology.sockets if offer.registration else None


def _has_no_cores(offer: ClassOffer) -> bool:
    """Whether the node has GPU lines, and none has cores. The empty Cores= of a withheld card does not count."""
    return bool(offer.binding) and not any(gpu.cores for gpu in offer.binding or ())


def in_numbering(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    """What gives the number of a GPU or a core another meaning, or makes slurmd register with other numbers."""
    old, new = before.shared, after.shared
    was, now = _files(old), _files(new)
    has_same_gres = (dict(old.gpus), old.other_gres) == (dict(new.gpus), new.other_gres)
    yield from _in_cards_of_types(old, new, needs_consent=False)
    if _follows_edit_of_gres(old, new):
        text = f"in gres.conf, {_gpus(old.listed_with_surplus)} becomes {_gpus(new.gpus)}, as the node line has it"
        yield Difference(text, False, in_gres_conf=True)
    elif was != now:
        text = "the GPUs get other numbers" if _is_split_otherwise(old, new) else _describe_order(was, now)
        yield Difference(text, False, in_gres_conf=True)
    elif has_same_gres and old.gpus != new.gpus:
        yield Difference(f"the order {_gpus(old.gpus)} becomes {_gpus(new.gpus)}", False)
    if not (old.registration and new.registration):
        return
    has_same_cpus = (old.cpus, old.threads_per_core) == (new.cpus, new.threads_per_core)
    if has_same_cpus and old.registration.topology != new.registration.topology:
        layouts = (
            "Sockets={} CoresPerSocket={}".format(*each.topology) for each in (old.registration, new.registration)
        )
        yield Difference(" becomes ".join(layouts), False)
    if has_same_gres and was == now and old.registration.requests != new.registration.requests:
        yield Difference("Gres= has other entries for the same devices", False)


def _follows_edit_of_gres(old: ClassOffer, new: ClassOffer) -> bool:
    """Whether the site has edited Gres= for the new lines. The old ones then seem to give fewer GPUs than jobs have."""
    return bool(old.listed_with_surplus) and not new.listed_with_surplus and new.binding is not None


def _is_split_otherwise(old: ClassOffer, new: ClassOffer) -> bool:
    """Whether the two sides have other devices, which cannot be compared one by one.

    Both are judged on the cards as they will be, where lines for instances that go find none.
    """
    return old.gpus != new.gpus and (new.has_mig_instances or (old.has_accounting and old.binding == ()))


def _files(offer: ClassOffer) -> list[str] | None:
    return None if offer.binding is None else [gpu.file for gpu in offer.binding]


def _describe_order(was: list[str] | None, now: list[str] | None) -> str:
    if was is None or now is None:
        return f"the GPUs are {'left to AutoDetect' if now is None else 'listed'} from now on"
    names = [[path.rpartition("/")[2] for path in side] for side in (was, now)]
    sides = [was, now] if names[0] == names[1] else names
    return " becomes ".join(f"the order {clip(' '.join(side), 200)}" if side else "no GPU at all" for side in sides)


def in_affinity(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    old, new = before.shared.binding, after.shared.binding
    if old is None or new is None or old == new or _follows_edit_of_gres(before.shared, after.shared):
        return
    if _is_split_otherwise(before.shared, after.shared):
        return
    if [gpu.cores for gpu in old] != [gpu.cores for gpu in new] and any(gpu.cores is not None for gpu in (*old, *new)):
        yield Difference(f"{_cores(old)} becomes {_cores(new)}", False, in_gres_conf=True)
    elif _files(before.shared) == _files(after.shared):
        yield Difference("only Links= changes", False, in_gres_conf=True)


def in_placement(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    """Jobs that get worse linked GPUs, of the same cards. Other cards, links or sockets are changes of their own."""
    old, new = before.shared.placement, after.shared.placement
    if not (old and new and old.wiring) or len(before.shared.binding or ()) != len(after.shared.binding or ()):
        return
    # Where the facts have no links, those of the old lines are all that is known.
    was, now = old.wiring, new.wiring or old.wiring
    if not was.is_like(now):
        return
    had, has = score(was, old.links, new.controller), score(now, new.links, new.controller)
    # What a busy node gives also depends on the order, which the binding may have to change.
    if has.idle < had.idle or (was == now and has < had):
        job = first_worse_job(now, new.links, old.links, new.controller) if was == now else None
        yield Difference(job or "jobs on several GPUs get worse linked ones", True, in_gres_conf=True)


def _cores(gpus: tuple[BoundGpu, ...]) -> str:
    if all(gpu.cores is None for gpu in gpus):
        return "no Cores="
    return f"Cores={clip(' '.join(format_mask(gpu.cores or 0) or 'none' for gpu in gpus), 200)}"


def _have_node_lines(before: NodeOffer, after: NodeOffer) -> bool:
    return bool(before.shared.registration and after.shared.registration)


def in_cpus(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    """More CPUs need consent too, since a site may keep some back on purpose. The same goes for memory."""
    old, new = before.shared, after.shared
    was, now = (f"CPUs={offer.cpus} ThreadsPerCore={offer.threads_per_core}" for offer in (old, new))
    if _have_node_lines(before, after) and was != now:
        yield Difference(f"{was} becomes {now}", True, _direction(old.cpus or 0, new.cpus or 0))


def in_memory(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    old, new = before.shared.memory, after.shared.memory
    if _have_node_lines(before, after) and old != new:
        was_mib, now_mib = (count_of(memory or "1") or 0 for memory in (old, new))
        text = f"RealMemory={old or 1} becomes RealMemory={new or 1}"
        yield Difference(text, old is not None, _direction(was_mib, now_mib))


def _direction(before: int, after: int) -> Direction:
    return "less" if after < before else "more"


def in_parameters(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    if not _have_node_lines(before, after):
        return
    old, new = _parameters(before), _parameters(after)
    lost, gained = sorted(old - new), sorted(new - old)
    for key, value in lost:
        now = ",".join(new_value for its_key, new_value in gained if its_key == key)
        yield Difference(f"{key}={value} becomes {now}" if now else f"loses {key}={value}", True)
    for key, value in gained:
        if key not in dict(lost):
            yield Difference(f"gains {key}={value}", False)


def _parameters(offer: NodeOffer) -> set[tuple[str, str]]:
    pairs = offer.shared.parameters | offer.own_parameters
    # State=UNKNOWN is what a line without State= means.
    return {
        (SPELLING.get(key, key), clip(value)) for key, value in pairs if (key, value.upper()) != ("state", "UNKNOWN")
    }


def in_partitions(before: NodeOffer, after: NodeOffer) -> Iterator[Difference]:
    if _have_node_lines(before, after):
        yield from (Difference(f"leaves {clip(name)}", True) for name in sorted(before.partitions - after.partitions))
        yield from (Difference(f"joins {clip(name)}", False) for name in sorted(after.partitions - before.partitions))


def lost_partition_lines(before: ClusterView, after: ClusterView) -> list[str]:
    return [_describe_line(line) for line in _lost_lines(before, after) if line.key.lower() in _PARTITION_KEYS]


def lost_other_lines(before: ClusterView, after: ClusterView) -> list[str]:
    return [_describe_line(line) for line in _lost_lines(before, after) if line.key.lower() not in _PARTITION_KEYS]


def _lost_lines(before: ClusterView, after: ClusterView) -> list[Statement]:
    """The lines of slurm.conf and its includes that are gone, other than those that gresgen writes itself."""
    kept = {_meaning(statement) for statement in after.slurm_conf.other_lines}
    lost = (line for line in before.slurm_conf.other_lines if _meaning(line) not in kept)
    return [line for line in lost if line.key.lower() != "grestypes"]


def _meaning(statement: Statement) -> tuple[str, ...]:
    return statement.key.lower(), statement.value, *statement.rest.split()


def _describe_line(line: Statement) -> str:
    return f"{line.place}: {line.key}={line.value}"


def lost_line_of_dynamic_nodes(before: ClusterView, after: ClusterView) -> Iterator[str]:
    """Dynamic nodes read the lines of gres.conf that have no NodeName=, and gresgen writes none such."""
    if before.slurm_conf.value("maxnodecount") and before.gres_conf.common and not after.gres_conf.common:
        yield f"{before.gres_conf.lines[before.gres_conf.common[0]].place}: the line that dynamic nodes read"
