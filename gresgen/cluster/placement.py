"""Which GPUs of a node Slurm gives to a job that takes several, and the Links= under which it chooses best."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gresgen.cluster.node import SlurmNodeView
from gresgen.common.node_cores import whole_sockets
from gresgen.common.slurm_releases import Since

if TYPE_CHECKING:
    from gresgen.normalize.model import Gpu

# A row for each GPU, and in it a number for each GPU, both in the order of the GRES index.
Matrix = tuple[tuple[int, ...], ...]
# Slurm has one way to choose for --gpus, and one for all other options.
PER_NODE, PER_JOB = "--gres=gpu:{}", "--gpus={}"
JOB_SIZES = (2, 4)
# Slurm drops a Links= that has a larger number.
_MAX_NUMBER = 1023
# Up to this many GPUs on a socket, every set of them is tried as busy. With more, one at a time is.
_MAX_FOR_ALL_SETS = 8
# Larger sockets and nodes would take too long to judge.
_MAX_JUDGED, _MAX_GPUS = 16, 64


class Wiring(NamedTuple):
    """The links between a node's GPUs, and the GPUs of each socket. Slurm chooses among those near the job's cores."""

    lanes: Matrix
    sockets: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, lanes: Matrix, cores: Sequence[int | None], cores_per_socket: int | None) -> "Wiring":
        """`cores` has each GPU's Cores= as a bit mask. No job gets a GPU whose mask is empty."""
        near = [whole_sockets(mask, cores_per_socket) if mask and cores_per_socket else mask for mask in cores]
        places = dict.fromkeys(each for each in near if each != 0)
        return cls(lanes, tuple(tuple(gpu for gpu, its in enumerate(near) if its == place) for place in places))

    def is_like(self, other: "Wiring") -> bool:
        """Whether both have as many links and as large sockets, as the same cards have in another order."""
        ours, theirs = ((sorted(map(sum, each.lanes)), sorted(map(len, each.sockets))) for each in (self, other))
        return ours == theirs

    def links_among(self, gpus: Iterable[int]) -> int:
        return sum(self.lanes[one][other] for one, other in itertools.combinations(gpus, 2))

    def describe(self, gpus: Sequence[int]) -> str:
        return f"{','.join(map(str, gpus))} (links: {self.links_among(gpus)})"

    def uneven_sockets(self) -> list[tuple[int, ...]]:
        """Those on which it matters which GPUs a job gets."""
        judged = (gpus for gpus in self.sockets if len(gpus) <= _MAX_JUDGED)
        return [gpus for gpus in judged if len(set(map(self.links_among, itertools.combinations(gpus, 2)))) > 1]


class Score(NamedTuple):
    """The links that jobs get, added up over all requests. The idle node counts first."""

    idle: int
    busy: int


class Placement(NamedTuple):
    """What decides how well linked a job's GPUs are."""

    # None if nothing tells how the GPUs are linked.
    wiring: Wiring | None
    # The node's Links=. None if it has none that the controller uses.
    links: Matrix | None
    controller: str


def lanes_of(gpus: Sequence["Gpu"], controller: str) -> Matrix | None:
    """The links between these GPUs. None if they are unknown, or if MIG makes Slurm drop them."""
    if not all(gpu.links and not gpu.mig_mode for gpu in gpus):
        return None
    # Until jobs can demand links, those through a switch change nothing, and AutoDetect has none.
    via_switch = [gpu.switch_lanes if controller >= Since.ENFORCE_LINKS else 0 for gpu in gpus]
    return _lanes(tuple([gpu.links or () for gpu in gpus]), tuple([gpu.index for gpu in gpus]), tuple(via_switch))


@functools.lru_cache(maxsize=1 << 10)
def _lanes(rows: Matrix, columns: tuple[int, ...], via_switch: tuple[int, ...]) -> Matrix:
    return tuple(
        tuple(row[column] or min(own, its) for column, its in zip(columns, via_switch, strict=True))
        for row, own in zip(rows, via_switch, strict=True)
    )


def placement_of(node: SlurmNodeView) -> Placement | None:
    """None if Slurm does not choose among this node's GPUs by their links, or if its GPUs are not known."""
    count, controller = len(node.gpus), node.release.controller
    plugin = node.slurm_conf.value("selecttype")
    if node.autodetect_unknown or not 2 < count <= _MAX_GPUS or "linear" in plugin or "cons_res" in plugin:
        return None
    # The controller takes a number that is missing for 0.
    written = tuple([(*(gpu.links or ()), *[0] * count)[:count] for gpu in node.gpus])
    links = written if any(gpu.links for gpu in node.gpus) and node.tells_gpus_apart() else None
    cards = [card for gpu in node.gpus if node.hardware and (card := node.hardware.gpu_of(gpu))]
    lanes = lanes_of(cards, controller) if len(cards) == count else None
    if lanes is None and links == tuple(zip(*written, strict=True)):
        # Without facts, lines that agree with each other are taken at their word.
        lanes = links
    per_socket = node.topology.cores_per_socket if node.topology else None
    wiring = Wiring.of(lanes, [gpu.cores for gpu in node.gpus], per_socket) if lanes else None
    return Placement(wiring, links, controller)


def prefers_fewest_links(controller: str) -> bool:
    return Since.FEWEST_LINKS_FIRST <= controller < Since.MOST_LINKS_FIRST


def choose(option: str, count: int, free: Sequence[int], links: Matrix | None, controller: str) -> list[int]:
    """The GPUs that cons_tres takes from the free ones of a socket."""
    if links is None:
        return list(free[:count])
    if option == PER_JOB:
        first, _ = max(itertools.combinations(free, 2), key=lambda pair: links[pair[0]][pair[1]])
        others = sorted((gpu for gpu in free if gpu != first), key=links[first].__getitem__)
        return sorted([first, *others[1 - count :]])
    chosen, others = [free[0]], list(free[1:])
    sign = 1 if prefers_fewest_links(controller) else -1
    while len(chosen) < count:
        # Older releases go by the first GPU alone.
        basis = chosen if controller >= Since.FEWEST_LINKS_FIRST else chosen[:1]
        others.sort(key=lambda gpu: sign * sum(links[taken][gpu] for taken in basis))
        chosen.append(others.pop(0))
    return sorted(chosen)


def _choices(
    links: Matrix | None, controller: str, free_sets: Iterable[Sequence[int]]
) -> Iterator[tuple[str, list[int]]]:
    for count, free, option in itertools.product(JOB_SIZES, free_sets, (PER_NODE, PER_JOB)):
        if count < len(free):
            yield option.format(count), choose(option, count, free, links, controller)


def first_worse_job(wiring: Wiring, links: Matrix | None, others: Matrix | None, controller: str) -> str | None:
    """Describe a job on the idle node that gets fewer links under `links` than under `others`."""
    ours, theirs = (_choices(form, controller, wiring.uneven_sockets()) for form in (links, others))
    for (request, got), (_, better) in zip(ours, theirs, strict=True):
        if wiring.links_among(got) < wiring.links_among(better):
            return f"on the idle node, {request} gets the GPUs {wiring.describe(got)} and not {wiring.describe(better)}"
    return None


def _partly_free(gpus: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    fewest = 3 if len(gpus) <= _MAX_FOR_ALL_SETS else len(gpus) - 1
    for count in range(fewest, len(gpus)):
        yield from itertools.combinations(gpus, count)


@functools.lru_cache(maxsize=1 << 8)
def score(wiring: Wiring, links: Matrix | None, controller: str) -> Score:
    idle = wiring.uneven_sockets()
    busy = (free for gpus in idle for free in _partly_free(gpus))
    chosen = (_choices(links, controller, free_sets) for free_sets in (idle, busy))
    return Score(*(sum(wiring.links_among(gpus) for _, gpus in each) for each in chosen))


def steering(lanes: Matrix) -> Matrix:
    """Numbers that lead both of Slurm's ways to linked GPUs, on the releases that prefer the fewest links.

    --gres starts from the lowest free GPU, and takes the least number to the right of its -1. So those numbers rise
    as the links fall. Where the next GPUs are the best linked they are equal, which serves on every release.
    --gpus starts from the row with the greatest number on the right, and takes the greatest of that whole row. So each
    row lies above the last, and has still greater numbers on the left for its best linked GPUs.
    """
    rows, base = [], max(map(max, lanes)) + 1
    for gpu, row in enumerate(lanes):
        later = sorted(range(gpu + 1, len(row)), key=lambda other: -row[other])
        steps = itertools.accumulate((other < last for last, other in itertools.pairwise(later)), initial=base)
        right = dict(zip(later, steps, strict=False))
        top, best = max([base, *right.values()]), max([1, *row[gpu + 1 :]])
        left = [top + 1 + count - best if count >= best else count for count in row[:gpu]]
        rows.append((*left, -1, *(right[other] for other in sorted(right))))
        base = top + 1
    return tuple(rows)


def is_steering(links: Matrix) -> bool:
    """Whether each row lies above the last, to the right of the -1, as in steering()."""
    rights = [row[gpu + 1 :] for gpu, row in enumerate(links[:-1])]
    return len(links) > 2 and all(max(upper) < min(lower) for upper, lower in itertools.pairwise(rights))


@functools.lru_cache(maxsize=1 << 8)
def best_links(wiring: Wiring, controller: str) -> Matrix | None:
    """The Links= under which jobs get the most links: the true ones, unless another form beats them."""
    forms: list[Matrix | None] = [wiring.lanes]
    # Jobs that demand links need the true ones.
    if controller < Since.ENFORCE_LINKS and wiring.uneven_sockets():
        forms.append(None)
        if prefers_fewest_links(controller) and max(map(max, steered := steering(wiring.lanes))) <= _MAX_NUMBER:
            forms.append(steered)
    return max(forms, key=lambda links: score(wiring, links, controller))
