"""The GPUs that a job has: those that it may open, narrowed by the variables as CUDA and ROCm read them."""

from typing import Dict, List, Optional

from gresgen.common.vendors import AMD, NVIDIA, VENDORS, Vendor
from gresgen.node.bind.cards import LiveCard, reachable_instances
from gresgen.node.bind.launcher import CannotTell
from gresgen.node.shared.sysroot import Sysroot

ORDER, PCI_ORDER = "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
# HIP reads the first of these that is set, and counts among the GPUs that ROCR_VISIBLE_DEVICES leaves.
_HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", NVIDIA.visible_devices_variable, "GPU_DEVICE_ORDINAL")
_ASK_FOR_GPUS = "Ask the scheduler for GPUs."
_NAME_OWN_GPUS = "Name only the job's own GPUs in it."


class JobDevice:
    """A card or a MIG instance, and the word that names it in the vendor's variable."""

    def __init__(self, card: LiveCard, word: str) -> None:
        self.card, self.word = card, word


class JobGpus:
    def __init__(self, sysroot: Sysroot, cards: List[LiveCard], env: Dict[str, str]) -> None:
        vendor = _vendor_in_use(cards, env)
        self._variable = vendor.visible_devices_variable
        reachable = [card for card in cards if card.is_reachable and card.vendor == vendor.name]
        listed = env.get(self._variable)
        # The variables that must be set for the devices' words to hold.
        self.order_variables: Dict[str, str] = {}
        counted: Optional[List[LiveCard]] = reachable
        if vendor is NVIDIA and env.get(ORDER) != PCI_ORDER:
            if ORDER not in env and listed in (None, ",".join(map(str, range(len(reachable))))):
                # The job has every card that it can open, so another order cannot lead it to another job's.
                self.order_variables[ORDER] = PCI_ORDER
            else:
                counted = _in_default_order(reachable)
        if listed is None:
            self.devices = _every_device(sysroot, reachable, counted)
        else:
            self.devices = self._named(listed, reachable, counted)
        self._hip_variables = _hip_variables(cards, env) if vendor is AMD else []
        self._narrow(listed, env)

    def _narrow(self, listed: Optional[str], env: Dict[str, str]) -> None:
        """Apply HIP's variables, and make sure that what is left is the job's."""
        # Slurm can put one list into all of the variables.
        if self._hip_variables and env[self._hip_variables[0]] != listed:
            self._narrow_for_hip(env[self._hip_variables[0]])
        elif listed is None and "SLURM_JOB_ID" in env and env.get("SLURM_GPUS_ON_NODE") != str(len(self.devices)):
            raise CannotTell(f"{self._variable} is not set, as in a Slurm job without GPUs", _ASK_FOR_GPUS)
        if not self.devices:
            raise CannotTell("the job has no GPU on this node", _ASK_FOR_GPUS)

    def showing_only(self, device: JobDevice) -> Dict[str, str]:
        """The variables that make this the task's only device. The others' device files stay open to it."""
        return {self._variable: device.word, **dict.fromkeys(self._hip_variables, "0")}

    def _named(self, listed: str, reachable: List[LiveCard], counted: Optional[List[LiveCard]]) -> List[JobDevice]:
        devices = []
        for word in (word.strip() for word in listed.split(",")):
            if word.isdecimal():
                if counted is None:
                    cause = "this node mixes GPU models, and CUDA's order of them is not known"
                    raise CannotTell(cause, f"Set {ORDER}={PCI_ORDER}.")
                found = counted[int(word) : int(word) + 1]
            elif word.startswith(("GPU-", "MIG-")):
                found = [card for card in reachable if _has_uuid(card, word)]
            else:
                # The list ends at a word such as -1 or NoDevFiles.
                break
            if len(found) != 1:
                cause = f"{self._variable} has {word[:60]!r}, which is not one GPU that this task can open"
                raise CannotTell(cause, _NAME_OWN_GPUS)
            devices.append(JobDevice(found[0], word))
        return devices

    def _narrow_for_hip(self, listed: str) -> None:
        by_number = {str(position): device for position, device in enumerate(self.devices)}
        words = [word.strip() for word in listed.split(",")]
        if not set(words) <= set(by_number):
            cause = f"{self._hip_variables[0]} is {listed[:60]!r}, which are not numbers of the job's GPUs"
            raise CannotTell(cause, _NAME_OWN_GPUS)
        self.devices = [by_number[word] for word in words]


def _vendor_in_use(cards: List[LiveCard], env: Dict[str, str]) -> Vendor:
    """Of the vendors whose cards the task can open, the first whose variable is set, or else the first."""
    vendors = [VENDORS[card.vendor] for card in cards if card.is_reachable]
    if not vendors:
        raise CannotTell("this task can open no GPU", _ASK_FOR_GPUS)
    return next((each for each in vendors if env.get(each.visible_devices_variable)), vendors[0])


def _hip_variables(cards: List[LiveCard], env: Dict[str, str]) -> List[str]:
    """Those that are set, less one that names another vendor's cards in this node."""
    foreign = {VENDORS[card.vendor].visible_devices_variable for card in cards}
    return [name for name in _HIP_VARIABLES if name in env and name not in foreign]


def _in_default_order(cards: List[LiveCard]) -> Optional[List[LiveCard]]:
    """CUDA counts the fastest first, and cards of one model by address."""
    if all("cuda" in card.row for card in cards):
        return sorted(cards, key=lambda card: int(card.row["cuda"]))
    return cards if len({card.model for card in cards}) == 1 else None


def _every_device(sysroot: Sysroot, reachable: List[LiveCard], counted: Optional[List[LiveCard]]) -> List[JobDevice]:
    # MIG instances shift CUDA's numbers.
    numbered = [] if any(card.instances for card in reachable) else counted or []
    devices = []
    for card in numbered or reachable:
        own_word = str(numbered.index(card)) if numbered else card.uuid
        if not card.is_withheld:
            words = reachable_instances(sysroot, card) if card.instances else [own_word]
            devices += [JobDevice(card, word) for word in words]
    return devices


def _has_uuid(card: LiveCard, word: str) -> bool:
    """CUDA takes the start of a UUID too. Old drivers name an instance MIG-GPU-UUID/1/0."""
    start = word[len("MIG-") :].partition("/")[0] if word.startswith("MIG-GPU-") else word
    return any(uuid.lower().startswith(start.lower()) for uuid in (card.uuid, *card.instances))
