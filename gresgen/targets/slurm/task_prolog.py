"""The scripts that make CUDA count GPUs by PCI address, as gres.conf does. Slurm itself does not."""

from gresgen.cluster import cuda_order
from gresgen.targets.rendering import Rendering

PROLOG = cuda_order.PROLOG
PROFILE = "/etc/profile.d/gresgen-cuda-order.sh"
# The prolog is not among them: a slurmd that still names it would fail every job once it is gone.
REMOVABLE_PATHS = (PROFILE,)


def render(rendering: Rendering) -> None:
    """Give the scripts to every host of a Slurm cluster, since one TaskProlog serves the nodes without GPUs too.

    Jobs inherit the login script's variable at once, before slurmd has new lines. So mixed models rule it out.
    """
    has_mixed_models = any(map(cuda_order.needs_variable, rendering.fleet.classes))
    profile = None if has_mixed_models else rendering.text("slurm/cuda-order.sh")
    prologs: dict[str | None, str] = {}
    for hardware, names in rendering.fleet.classes.items():
        if "slurm" in hardware.settings.targets:
            chained = hardware.settings.slurm.task_prolog
            if chained == PROLOG:
                chained = None
            if chained not in prologs:
                prologs[chained] = rendering.text("slurm/task-prolog", chained=chained)
            rendering.add_to_nodes(names, PROLOG, prologs[chained], 0o755)
            if profile is not None:
                rendering.add_to_nodes(names, PROFILE, profile)
