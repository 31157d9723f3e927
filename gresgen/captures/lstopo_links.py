"""NVLink and XGMI lanes from lstopo's bandwidth matrices."""

import re
from collections import Counter

from gresgen.captures import hwloc
from gresgen.captures.capture import Capture, CardKey, Element
from gresgen.common.pci import pci_key

# NVIDIA's PCI device ids rise with the generation.
FIRST_VOLTA, FIRST_TURING, FIRST_BLACKWELL = 0x1D80, 0x1E00, 0x2900

# By hwloc's gp_index of one end, then of the other.
Matrix = dict[str, dict[str, int]]
# By gp_index: the GPU that an object stands for, and its PCI device id.
Owners = dict[str, tuple[CardKey, int]]


def read(topology: Element, machine: Element, owners: Owners, capture: Capture) -> None:
    matrices = {found.get("name"): found for found in reversed(topology.all("distances2", "distances2hetero"))}
    if "NVLinkBandwidth" in matrices:
        version = hwloc.info(machine, "hwlocVersion") or hwloc.info(topology, "hwlocVersion")
        _read_nvlinks(matrices["NVLinkBandwidth"], machine, version, owners, capture)
    if "XGMIBandwidth" in matrices:
        _read_xgmi(matrices["XGMIBandwidth"], owners, capture)


def _read_nvlinks(element: Element, machine: Element, version: str, owners: Owners, capture: Capture) -> None:
    rows = {end: row for end, row in _matrix(element).items() if end in owners}
    rates = {end: _lane_rate(owners[end][1], version) for end in rows}
    if not all(rate and not any(value % rate for value in rows[end].values()) for end, rate in rates.items()):
        cause = "with this GPU model and this hwloc, bandwidths do not tell the number of NVLinks"
        capture.warnings.append(element.place.says(f"{cause}, so links are unknown without nvidia-smi topo -m"))
        return
    packages = {package.get("gp_index") for package in hwloc.objects(machine, "package")}
    for end, row in rows.items():
        lanes: Counter[str] = Counter()
        for other, bandwidth in row.items():
            far = owners[other][0][0] if other in owners else "cpu" if other in packages else "switch"
            lanes[far] += bandwidth // rates[end]
        card = capture.cards[owners[end][0]]
        card.state("switch_lanes", lanes.pop("switch", 0), element.place)
        card.state("cpu_lanes", lanes.pop("cpu", 0), element.place)
        card.state("links", _links(lanes), element.place)


def _read_xgmi(element: Element, owners: Owners, capture: Capture) -> None:
    """Read the links between AMD GPUs. As in KFD's topology, a pair is linked or not."""
    for end, row in _matrix(element).items():
        if end in owners:
            key = owners[end][0]
            peers = {owners[other][0][0] for other in row if other in owners} - {key[0]}
            capture.cards[key].state("links", _links(Counter(peers)), element.place)


def _lane_rate(device_id: int, hwloc_version: str) -> int:
    """The MB/s that hwloc adds for each link, or 0 if unknown. Older releases doubled it for some newer GPUs."""
    if device_id < FIRST_TURING:
        return 20000 if device_id < FIRST_VOLTA else 25000
    release = re.match(r"(\d{1,4})\.(\d{1,4})", hwloc_version)
    mended = release is not None and (int(release.group(1)), int(release.group(2))) >= (2, 10)
    return 25000 if mended and device_id < FIRST_BLACKWELL else 0


def _links(lanes: Counter[str]) -> list[dict[str, object]]:
    return [{"peer": peer, "lanes": lanes[peer]} for peer in sorted(lanes, key=pci_key)]


def _matrix(element: Element) -> Matrix:
    """Read a matrix, less its diagonal and zeros. One of mixed objects writes its indexes as Type:index."""
    ends = [word.rpartition(":")[2] for part in element.all("indexes") for word in part.text.split()]
    values = [part.place.number(word, "a bandwidth") for part in element.all("u64values") for word in part.text.split()]
    size = len(ends)
    if len(values) != size * size:
        raise element.place.error(f"{element.get('name')} has {len(values)} values for {size} objects")
    rows = {end: zip(ends, values[at * size : (at + 1) * size], strict=True) for at, end in enumerate(ends)}
    return {end: {other: value for other, value in row if value and other != end} for end, row in rows.items()}
