"""The difference between two views of a cluster, as its users would meet it."""

import functools
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gresgen.cluster import values
from gresgen.cluster.offer import BoundGpu, ClassOffer, NodeOffer
from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.formats.problems import clip
from gresgen.formats.slurm import Statement
from gresgen.formats.slurm_node_line import SPELLING

# The words that gresgen_allow takes. A change of binding never takes anything from users.
ChangeKind = Literal[
    "nodes", "types", "gpus", "gres", "cpus", "memory", "parameters", "partitions", "accounting", "cores", "binding"
]


class OfferChange(NamedTuple):
    """One change, which cannot be split into smaller ones."""

    kind: ChangeKind
    text: str
    # Whether a request that ran may now fail or mean something else, or a card that was kept from jobs is opened.
    needs_consent: bool
    # Set if lost or added hardware would give just this change.
    direction: Literal["less", "more"] | None = None
    # Whether it comes from gres.conf, which only the node's own copy tells.
    in_gres_conf: bool = False

    def is_same_as(self, other: "OfferChange") -> bool:
        """Whether both are the same change. GPUs that come or go are the same ones under any Type."""
        return self == other or (self.kind == other.kind == "gpus" and self.direction == other.direction)


@functools.lru_cache(maxsize=1 << 12)
def node_changes(before: NodeOffer | None, after: NodeOffer | None) -> tuple[OfferChange, ...]:
    """What changes for the users of one node. None stands for a node that Slurm does not have."""
    if before is None or after is None:
        if after:
            return (OfferChange("nodes", f"new in Slurm, with {_gpus(after.shared.gpus)}", False),)
        return (OfferChange("nodes", "no longer in Slurm", True),) if before else ()
    old, new = before.shared, after.shared
    changes = [*_gpu_changes(old, new), *_other_gres_changes(old, new), *_binding_changes(old, new)]
    if old.cpus is not None and new.cpus is not None:
        changes += _size_changes(old, new)
        changes += _parameter_changes(_parameters(before), _parameters(after))
        changes += _partition_changes(before.partitions, after.partitions)
    return tuple(changes)


@functools.lru_cache(maxsize=1 << 12)
def needs_drain(before: NodeOffer | None, after: NodeOffer | None) -> bool:
    """Whether a restart on the new lines could give a GPU that is in use to a second job, or end a running job.

    A job holds its GPUs and cores by number. New Cores= or Links= leave the meaning of those numbers as it is.
    """
    if before is None or after is None:
        return False
    old, new = before.shared, after.shared
    return (
        any(change.kind in ("types", "gpus", "gres", "cpus") for change in node_changes(before, after))
        or (old.gpus, _files(old)) != (new.gpus, _files(new))
        or bool(old.registration and new.registration and old.registration != new.registration)
    )


def has_several_types(offer: NodeOffer | None) -> bool:
    """Whether the order of Gres= decides which GPU has which number."""
    return offer is not None and len(offer.shared.gpus) > 1


def lost_lines(before: SlurmConf, after: SlurmConf) -> list[Statement]:
    """The lines of slurm.conf and its includes that are gone, other than node lines and GresTypes."""
    kept = {_meaning(statement) for statement in after.other_lines}
    return [line for line in before.other_lines if line.key.lower() != "grestypes" and _meaning(line) not in kept]


def _meaning(statement: Statement) -> tuple[str, ...]:
    return statement.key.lower(), statement.value, *statement.rest.split()


def _gpus(gpus: Iterable[tuple[str, int]]) -> str:
    return ",".join(f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in gpus) or "no GPUs"


def _gpu_changes(old: ClassOffer, new: ClassOffer) -> Iterator[OfferChange]:
    before, after = dict(old.gpus), dict(new.gpus)
    if gained := [name for name in after if name not in before]:
        lost = [name for name in before if after.get(name, 0) < before[name]]
        for position, name in enumerate(lost):
            successors = [gained[position]] if len(gained) == len(lost) else gained
            # A request without a Type runs on typed GPUs too.
            yield OfferChange("types", _describe_renaming(name, ", ".join(filter(None, successors))), bool(name))
        before, after = {"": sum(before.values())}, {"": sum(after.values())}
    for name, count in before.items():
        text = f"{_gpus([(name, count)])} becomes {_gpus([(name, after.get(name, 0))])}"
        if after.get(name, 0) < count:
            yield OfferChange("gpus", text, True, "less")
        elif after.get(name, 0) > count:
            yield OfferChange("gpus", f"{text}, which opens a card that jobs could not ask for", True, "more")


def _describe_renaming(before: str, after: str) -> str:
    if not before:
        return f"the GPUs get the Type {after}"
    return f"the Type {before} becomes {after}" if after else f"the GPUs lose the Type {before}"


def _other_gres_changes(old: ClassOffer, new: ClassOffer) -> Iterator[OfferChange]:
    before, after = dict(old.other_gres), dict(new.other_gres)
    for name in sorted({*before, *after}):
        was, now = before.get(name, 0), after.get(name, 0)
        # Shares go with their GPUs.
        follows_gpus = name.partition(":")[0] in ("shard", "mps") and old.gpus != new.gpus and bool(now or not new.gpus)
        if was != now:
            text = f"{name}:{was} becomes {name}:{now}"
            yield OfferChange("gres", text, now < was, "less" if follows_gpus else None)
    for name, was in old.largest_shares:
        now = dict(new.largest_shares).get(name, was)
        # A smaller total is told above.
        if now < was and _total(new, name) >= _total(old, name):
            yield OfferChange("gres", f"a GPU has at most {name}:{now}, where one had {was}", True, in_gres_conf=True)
    for detail in sorted(old.gres_details - new.gres_details):
        # The flags of GPUs go with the last GPU.
        if new.gpus or not detail.startswith("gpu "):
            yield OfferChange("gres", f"loses {clip(detail)}", True, in_gres_conf=True)


def _total(offer: ClassOffer, name: str) -> int:
    """The amount of a GRES, over all of its Types."""
    return sum(amount for each, amount in offer.other_gres if each.partition(":")[0] == name)


def _size_changes(old: ClassOffer, new: ClassOffer) -> Iterator[OfferChange]:
    """Changes in CPUs and memory. More of either needs consent too, since a site may keep some back on purpose."""
    if (old.cpus, old.threads_per_core) != (new.cpus, new.threads_per_core):
        was, now = (f"CPUs={offer.cpus} ThreadsPerCore={offer.threads_per_core}" for offer in (old, new))
        yield OfferChange("cpus", f"{was} becomes {now}", True, _direction(old.cpus or 0, new.cpus or 0))
    if old.memory != new.memory:
        was_mib, now_mib = (values.count_of(offer.memory or "1") or 0 for offer in (old, new))
        text = f"RealMemory={old.memory or 1} becomes RealMemory={new.memory or 1}"
        yield OfferChange("memory", text, old.memory is not None, _direction(was_mib, now_mib))


def _direction(before: int, after: int) -> Literal["less", "more"]:
    return "less" if after < before else "more"


def _parameters(offer: NodeOffer) -> set[tuple[str, str]]:
    pairs = offer.shared.parameters | offer.own_parameters
    # State=UNKNOWN is what a line without State= means.
    return {
        (SPELLING.get(key, key), clip(value)) for key, value in pairs if (key, value.upper()) != ("state", "UNKNOWN")
    }


def _parameter_changes(before: set[tuple[str, str]], after: set[tuple[str, str]]) -> Iterator[OfferChange]:
    lost, gained = sorted(before - after), sorted(after - before)
    for key, value in lost:
        now = ",".join(new for its_key, new in gained if its_key == key)
        yield OfferChange("parameters", f"{key}={value} becomes {now}" if now else f"loses {key}={value}", True)
    for key, value in gained:
        if key not in dict(lost):
            yield OfferChange("parameters", f"gains {key}={value}", False)


def _partition_changes(before: frozenset[str], after: frozenset[str]) -> Iterator[OfferChange]:
    yield from (OfferChange("partitions", f"leaves {clip(name)}", True) for name in sorted(before - after))
    yield from (OfferChange("partitions", f"joins {clip(name)}", False) for name in sorted(after - before))


def _cores_changes(old: ClassOffer, new: ClassOffer) -> Iterator[OfferChange]:
    """Cores= that comes or goes. To mend one that the site wrote, however wrong, is a change of binding."""
    if new.enforces_cores and not old.enforces_cores:
        text = "with ENFORCE_BINDING_GRES, a job can no longer have more cores than are near its GPUs"
        yield OfferChange("cores", text, True, in_gres_conf=True)
    elif new.ties_gpus_to_sockets and (_has_no_cores(old) or old.gpus_have_all_cores):
        text = "the GPUs get Cores=, so Slurm refuses some jobs that need more cores than are near their GPUs"
        yield OfferChange("cores", text, True, in_gres_conf=True)
    elif old.ties_gpus_to_sockets and _has_no_cores(new):
        text = (
            "the GPUs lose Cores=, but a controller newer than 22.05 may remember their sockets, and go on refusing "
            "large jobs. If `scontrol show node` still has (S:...) after the restart, drain the node, restart Slurm "
            "once without its Gres=, and once more with it"
        )
        yield OfferChange("cores", text, False, in_gres_conf=True)


def _has_no_cores(offer: ClassOffer) -> bool:
    """Whether the node has GPU lines, and none has cores. The empty Cores= of a withheld card does not count."""
    return bool(offer.binding) and not any(gpu.cores for gpu in offer.binding or ())


def _binding_changes(old: ClassOffer, new: ClassOffer) -> Iterator[OfferChange]:
    if old.has_accounting != new.has_accounting:
        text = f"{'loses' if old.has_accounting else 'gains'} GPU usage accounting and --gpu-freq"
        yield OfferChange("accounting", text, old.has_accounting, in_gres_conf=True)
    yield from _cores_changes(old, new)
    if old.binding == new.binding:
        return
    if old.binding is None or new.binding is None:
        texts = [f"the GPUs are {'listed' if new.binding is not None else 'left to AutoDetect'} from now on"]
    else:
        texts = list(_differences(old.binding, new.binding)) or ["only Links= changes"]
    yield from (OfferChange("binding", text, False, in_gres_conf=True) for text in texts)


def _differences(old: tuple[BoundGpu, ...], new: tuple[BoundGpu, ...]) -> Iterator[str]:
    paths = [[gpu.file for gpu in side] for side in (old, new)]
    if paths[0] != paths[1]:
        names = [[path.rpartition("/")[2] for path in side] for side in paths]
        sides = paths if names[0] == names[1] else names
        before, after = (f"the order {clip(' '.join(side), 200)}" if side else "no GPU at all" for side in sides)
        yield f"{before} becomes {after}"
    if [gpu.cores for gpu in old] != [gpu.cores for gpu in new] and any(gpu.cores is not None for gpu in (*old, *new)):
        yield f"{_cores(old)} becomes {_cores(new)}"


def _files(offer: ClassOffer) -> list[str] | None:
    return None if offer.binding is None else [gpu.file for gpu in offer.binding]


def _cores(gpus: tuple[BoundGpu, ...]) -> str:
    if all(gpu.cores is None for gpu in gpus):
        return "no Cores="
    return f"Cores={clip(' '.join(values.format_mask(gpu.cores or 0) or 'none' for gpu in gpus), 200)}"
