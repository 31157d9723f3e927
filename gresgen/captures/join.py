"""Join captures by PCI address. They may complete one another, and may not contradict one another."""

import operator
from typing import Any

from gresgen.captures import matrix_join
from gresgen.captures.capture import SAME_NODE, Capture, CapturedGpu, CardKey, SourcedValue
from gresgen.common.number_list import parse_list
from gresgen.common.pci import pci_key
from gresgen.common.vendors import NVIDIA
from gresgen.normalize.names import short_type

UNIQUE_FIELDS = ("minor", "nvml_index", "cuda_index")
SHIFTS = "A missing GPU shifts the numbers of those after it"
ADD_SMI = "add the output of nvidia-smi -q -x"
_INSTANCE = operator.itemgetter("gpu_instance", "compute_instance")


def join(captures: list[Capture], accept: bool) -> tuple[dict[str, Any], list[str]]:
    """Join the captures into data shaped as the probe's. Also gives warnings."""
    shows_bus = any(capture.shows_bus for capture in captures)
    if not shows_bus and not any(capture.cards or capture.fields for capture in captures):
        raise captures[0].place.error(f"no capture tells the GPUs' PCI addresses, which decide their order; {ADD_SMI}")
    # Of two spellings of one model, nvidia-smi's is kept.
    captures = sorted(captures, key=lambda capture: capture.shows_bus)
    node: dict[str, SourcedValue] = {}
    mig_names: dict[str, SourcedValue] = {}
    cards: dict[CardKey, CapturedGpu] = {}
    for capture in captures:
        _merge(node, capture.fields, "the node")
        _merge(mig_names, capture.mig_names, "the MIG devices")
        for key, card in capture.cards.items():
            _merge(cards.setdefault(key, CapturedGpu(card.place, card.vendor)).fields, card.fields, f"GPU {key[0]}")
    warnings = [warning for capture in captures for warning in capture.warnings]
    _check_on_the_bus(captures, cards)
    undescribed = 0
    if attached := node.pop("attached", None):
        undescribed, doubts = _check_count(captures, cards, attached, accept)
        warnings += doubts
    elif not cards and not shows_bus:
        warnings.append(captures[0].place.says(f"it lists no PCI devices, so the node gets no GPUs; {ADD_SMI}"))
    _check_unique(cards)
    if not undescribed and not shows_bus:
        warnings += _gap_in_minors(cards)
    in_order = sorted(cards, key=lambda key: (pci_key(key[0]), key[1] or 0))
    gpus = [_gpu(key, cards[key], mig_names, warnings) for key in in_order]
    if unused := next(iter(mig_names.values()), None):
        raise unused.place.error(f"no capture of nvidia-smi -q has a GPU with this UUID; {SAME_NODE}")
    fields = {field: stated.value for field, stated in node.items()}
    observation = {"gpus": gpus, "undescribed_gpus": undescribed, **fields}
    warnings += _fill_gaps(observation, captures)
    return observation, list(dict.fromkeys(warnings))


def _fill_gaps(observation: dict[str, Any], captures: list[Capture]) -> list[str]:
    """Add the NICs, and what only lscpu or the matrix of nvidia-smi tells. Gives warnings."""
    networks = [capture.network for capture in captures if capture.network is not None]
    observation["network"] = max(networks, key=bool, default=None) if observation["gpus"] else None
    for stated in (*(each.cpu_table for each in captures), *(each.cpu_summary for each in captures)):
        if stated and stated.value and _cores(observation.setdefault("cpu", stated.value)) != _cores(stated.value):
            raise stated.place.error(f"the CPUs are not as in the other captures; {SAME_NODE}")
    warnings = [
        capture.place.says(
            f"lscpu's summary does not tell {capture.cpu_doubt}, so jobs are not bound to the cores near their GPU; "
            "add the output of lscpu -p"
        )
        for capture in captures
        if capture.cpu_doubt and "cpu" not in observation
    ]
    for capture in captures:
        warnings += matrix_join.complete(observation, capture.matrix) if capture.matrix else []
    return warnings


def _cores(cpu: dict[str, Any]) -> set[frozenset[int]]:
    return {frozenset(parse_list(core)) for package in cpu["packages"] for core in package["cores"]}


def _merge(known: dict[str, SourcedValue], more: dict[str, SourcedValue], subject: str) -> None:
    for field, stated in more.items():
        first = known.setdefault(field, stated)
        if _comparable(field, first.value) != _comparable(field, stated.value):
            is_short = isinstance(first.value, str | int)
            values = f"is {stated.value} here and {first.value}" if is_short else "differs from the capture"
            raise stated.place.error(f"{subject}: {field} {values} at {first.place}; {SAME_NODE}")


def _comparable(field: str, value: Any) -> Any:
    return short_type(value) if field == "model" else value.lower() if field == "uuid" else value


def _check_on_the_bus(captures: list[Capture], cards: dict[CardKey, CapturedGpu]) -> None:
    for capture in captures:
        for key, card in cards.items():
            if capture.shows_bus and key not in capture.cards:
                raise card.place.error(f"GPU {key[0]} is not among the devices of {capture.place.source}; {SAME_NODE}")


def _check_count(
    captures: list[Capture], cards: dict[CardKey, CapturedGpu], attached: SourcedValue, accept: bool
) -> tuple[int, list[str]]:
    """Count the undescribed GPUs, and give warnings. A missing GPU shifts others, so only `accept` drops it."""
    described = {key for capture in captures if not capture.shows_bus for key in capture.cards}
    nvidia = {key: card for key, card in cards.items() if card.vendor == NVIDIA.name}
    driven = {key for capture in captures for key, card in capture.cards.items() if card.driven and key in nvidia}
    if len(driven) > attached.value:
        extra = max(driven - described or driven)
        cause = f"with GPU {extra[0]} there are {len(driven)} GPUs, and {attached.place} counts {attached.value}"
        raise cards[extra].place.error(f"{cause}; {SAME_NODE}, outside any job")
    advice = "Take the capture again, or give --accept to leave out what it lacks"
    if len(described) < attached.value:
        counts = f"nvidia-smi counts {attached.value} GPUs and describes {len(described)}"
        cause = f"{counts}, so its output was truncated, edited or taken with -i"
        if accept:
            return 0, [attached.place.says(f"{cause}. The other GPUs are left out")]
        warning = attached.place.says(f"{cause}. {SHIFTS}, so render refuses these facts. {advice}")
        return attached.value - len(described), [warning]
    warnings = []
    for key in sorted(nvidia.keys() - described):
        cause = f"GPU {key[0]} is on the bus and nvidia-smi lacks it, so it is dead, hidden or on another driver"
        if not accept:
            raise cards[key].place.error(f"{cause}. {SHIFTS}. {advice}")
        warnings.append(cards.pop(key).place.says(f"{cause}. It is left out"))
    return 0, warnings


def _gap_in_minors(cards: dict[CardKey, CapturedGpu]) -> list[str]:
    """Warn of a gap in the minors: without lstopo, the one sign that a job hid GPUs from nvidia-smi."""
    minors = [card.fields["minor"] for card in cards.values() if "minor" in card.fields]
    cause = f"the minors have a gap, so a GPU is excluded, dead, or hidden by a job. {SHIFTS}"
    return [minor.place.says(f"{cause}; add lstopo's XML to check") for minor in minors if minor.value >= len(cards)][
        :1
    ]


def _check_unique(cards: dict[CardKey, CapturedGpu]) -> None:
    owners: dict[tuple[str, str, int], CardKey] = {}
    for key, card in cards.items():
        for field in UNIQUE_FIELDS:
            if stated := card.fields.get(field):
                owner = owners.setdefault((card.vendor, field, stated.value), key)
                if owner != key:
                    cause = f"GPUs {owner[0]} and {key[0]} both have the {field} {stated.value}"
                    raise stated.place.error(f"{cause}; {SAME_NODE}")


def _gpu(key: CardKey, card: CapturedGpu, mig_names: dict[str, SourcedValue], warnings: list[str]) -> dict[str, Any]:
    """Describe one GPU as the probe would. Its entry is taken out of `mig_names`."""
    gpu = {"pci": key[0], "partition": key[1], **{field: stated.value for field, stated in card.fields.items()}}
    # lstopo tells what programs can use, a little under nvidia-smi's total.
    gpu.setdefault("memory_mib", gpu.pop("usable_memory_mib", None))
    devices = {device["index"]: device for device in gpu.get("mig_devices", [])}
    names = mig_names.pop(gpu.get("uuid", "").lower(), None)
    if names and names.value.keys() != devices.keys():
        raise names.place.error(f"the MIG devices of GPU {key[0]} are not as at {card.place}; {SAME_NODE}")
    if devices and not names:
        cause = f"the MIG profiles of GPU {key[0]} are unknown, so its instances cannot be offered to jobs"
        warnings.append(card.place.says(f"{cause}; add the output of nvidia-smi -L"))
    gpu["mig_devices"] = []
    for index, device in sorted(devices.items(), key=lambda item: _INSTANCE(item[1])):
        profile, uuid = names.value[index] if names else (None, None)
        unindexed = {field: value for field, value in device.items() if field != "index"}
        gpu["mig_devices"].append({**unindexed, "profile": profile, "uuid": uuid})
    return gpu
