"""The scripts that make CUDA count GPUs by PCI address, as gres.conf does. Slurm itself does not."""

from typing import NamedTuple

from gresgen.cluster import cuda_order
from gresgen.common import bind_conf
from gresgen.common.order_scripts import PROLOG as PROLOG
from gresgen.normalize.model import Hardware
from gresgen.targets.rendering import Rendering

PROFILE = "/etc/profile.d/gresgen-cuda-order.sh"
# The prolog is not among them: a slurmd that still names it would fail every job once it is gone.
REMOVABLE_PATHS = (PROFILE,)


class Withheld(NamedTuple):
    """What the prolog needs to take a node's withheld cards out of CUDA_VISIBLE_DEVICES."""

    all_gpus: str
    open_gpus: str
    open_count: int
    # One of the withheld cards, and the node's file that names it.
    pci: str
    listed_in: str = bind_conf.PATH


def render(rendering: Rendering) -> None:
    """Give the scripts to every host of a Slurm cluster, since one TaskProlog serves the nodes without GPUs too.

    Jobs inherit the login script's variable at once, before slurmd has new lines. So mixed models rule it out.
    """
    has_mixed_models = any(map(cuda_order.needs_variable, rendering.fleet.classes))
    profile = None if has_mixed_models else rendering.text("slurm/cuda-order.sh")
    prologs: dict[tuple[str | None, Withheld | None], str] = {}
    for hardware, names in rendering.fleet.classes.items():
        if "slurm" in hardware.settings.targets:
            chained = hardware.settings.slurm.task_prolog
            if chained == PROLOG:
                chained = None
            withheld = _withheld(hardware)
            if (chained, withheld) not in prologs:
                prologs[chained, withheld] = rendering.text("slurm/task-prolog", chained=chained, withheld=withheld)
            rendering.add_to_nodes(names, PROLOG, prologs[chained, withheld], 0o755)
            if profile is not None:
                rendering.add_to_nodes(names, PROFILE, profile)


def _withheld(hardware: Hardware) -> Withheld | None:
    """None unless some of the NVIDIA cards are withheld. Beside MIG instances, numbers do not name the cards."""
    if not hardware.settings.withhold:
        return None
    gpus = hardware.nvidia_gpus
    open_gpus = [str(gpu.ordinal) for gpu in gpus if not gpu.withheld]
    if len(open_gpus) in (0, len(gpus)) or any(gpu.mig_mode for gpu in gpus):
        return None
    pci = next(gpu.pci for gpu in gpus if gpu.withheld)
    return Withheld(",".join(str(gpu.ordinal) for gpu in gpus), ",".join(open_gpus), len(open_gpus), pci)
