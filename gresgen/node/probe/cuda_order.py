"""CUDA's default order of a node's cards, which puts the fastest first. Only CUDA's driver can tell it."""

import os
from typing import Any, Dict, List

from gresgen.common.vendors import NVIDIA
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout


def add_cuda_indexes(found: ProbeResult, timeout: float) -> None:
    """On a node that mixes NVIDIA models, give each such GPU its `cuda_index`. Without a whole answer, none gets one.

    No answer is no fault.
    """
    cards = [gpu for gpu in found.gpus if gpu["vendor"] == NVIDIA.name]
    if found.faults or not _is_worth_asking(cards):
        return
    try:
        addresses = run_with_timeout(timeout, _addresses_in_default_order)
    except DriverCallFailed:
        return
    if sorted(addresses) == sorted(card["pci"] for card in cards):
        for card in cards:
            card["cuda_index"] = addresses.index(card["pci"])


def _is_worth_asking(cards: List[Dict[str, Any]]) -> bool:
    mixes_models = len({card.get("model") for card in cards}) > 1
    # Where NVML did not answer for these cards, CUDA would fail too, or describe another machine than the tree's.
    nvml_answered = all("nvml_index" in card for card in cards)
    # Beside MIG instances, CUDA's numbers do not name cards.
    has_mig = any(card.get("mig_mode") for card in cards)
    return mixes_models and nvml_answered and not has_mig


def _addresses_in_default_order() -> List[str]:
    """Ask CUDA. This changes the environment, so it must run in a child process."""
    # It imports ctypes, which is slow to load.
    from gresgen.node.shared import runtimes

    for name in ("CUDA_DEVICE_ORDER", NVIDIA.visible_devices_variable):
        os.environ.pop(name, None)
    # A client of MPS would get the daemon's order, and make it start a server for this user.
    os.environ["CUDA_MPS_PIPE_DIRECTORY"] = os.devnull
    # CUDA would keep its cache in the user's home.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    return [device["pci"] for device in runtimes.list_devices(NVIDIA.name).get("devices", [])]
