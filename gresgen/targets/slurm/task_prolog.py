"""The scripts that make CUDA count GPUs by PCI address, as gres.conf does. Slurm itself does not."""

from gresgen.cluster import cuda_order
from gresgen.common.order_scripts import PROLOG as PROLOG
from gresgen.common.order_scripts import PROLOG_CONF, is_our_prolog
from gresgen.normalize.model import Hardware
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site
from gresgen.targets.rendering import File, Rendering

PROFILE = "/etc/profile.d/gresgen-cuda-order.sh"
NODE_PATHS = (PROFILE, PROLOG_CONF, PROLOG)


def render(rendering: Rendering) -> None:
    """Give the scripts to every host of a Slurm cluster, since one TaskProlog serves the nodes without GPUs too.

    Jobs inherit the login script's variable at once, before slurmd has new lines. So mixed models rule it out.
    No play guards what goes into an image, so that never has the login script, and always has the prolog.
    """
    has_mixed_models = any(map(cuda_order.needs_variable, rendering.fleet.classes))
    profile, prolog = rendering.text("slurm/cuda-order.sh"), prolog_text(rendering)
    for hardware, names in rendering.fleet.classes.items():
        settings = hardware.settings
        if "slurm" not in settings.targets:
            continue
        if settings.asks_for("task_prolog") or chained_prolog(settings) or settings.image:
            if conf := conf_file(rendering, hardware):
                rendering.add_to_nodes(names, conf.path, conf.text)
            rendering.add_to_nodes(names, PROLOG, prolog, 0o755)
        if settings.asks_for("login_script") and not (has_mixed_models or settings.image):
            rendering.add_to_nodes(names, PROFILE, profile)


def chained_prolog(settings: NodeSettings) -> str | None:
    """The site's own prolog, which ours runs."""
    return None if is_our_prolog(settings.slurm.task_prolog) else settings.slurm.task_prolog


def chained_prologs(site: Site) -> list[str]:
    """Those of all nodes."""
    return sorted(set(filter(None, map(chained_prolog, site.sections))))


def prolog_text(rendering: Rendering) -> str:
    return rendering.text("slurm/task-prolog", chained=chained_prolog(rendering.fleet.site.settings), conf=PROLOG_CONF)


def conf_file(rendering: Rendering, hardware: Hardware) -> File | None:
    """None if the prolog does on these nodes what it does on all."""
    values = withheld_values(hardware)
    if (chained := chained_prolog(hardware.settings)) != chained_prolog(rendering.fleet.site.settings):
        values["chained"] = chained or ""
    return File(PROLOG_CONF, rendering.text("slurm/task-prolog.conf", values=values)) if values else None


def withheld_values(hardware: Hardware) -> dict[str, str]:
    """What the prolog needs to take withheld cards out of CUDA_VISIBLE_DEVICES.

    Empty unless some of the NVIDIA cards are withheld. Beside MIG instances, numbers do not name the cards.
    """
    gpus = hardware.nvidia_gpus if hardware.settings.withhold else ()
    open_gpus = [str(gpu.ordinal) for gpu in gpus if not gpu.withheld]
    if len(open_gpus) in (0, len(gpus)) or any(gpu.mig_mode for gpu in gpus):
        return {}
    all_gpus = ",".join(str(gpu.ordinal) for gpu in gpus)
    return {"all_gpus": all_gpus, "open_gpus": ",".join(open_gpus), "open_count": str(len(open_gpus))}
