"""LSF finds GPUs itself. It gets the keys that turn that on, and labels to select hosts by."""

from gresgen.formats.lsf import DEFAULT_HOST_MAX_GPU, LARGEST_HOST_MAX_GPU, OUR_PREFIX
from gresgen.normalize.model import Hardware
from gresgen.targets.lsf.merge import merge_conf, merge_sections
from gresgen.targets.rendering import File, InstallLocation, NodeRenderError, Rendering

CONF = InstallLocation("lsf", "lsf.conf", merge_conf)
SHARED = InstallLocation("lsf", "lsf.shared", merge_sections)
CLUSTER = InstallLocation("lsf", "lsf.cluster.{lsf_cluster}", merge_sections)
RESOURCES = InstallLocation("lsf", "lsbatch/{lsf_cluster}/configdir/lsb.resources", merge_sections)
PLACES = (CONF, SHARED, CLUSTER, RESOURCES)

# Whether each is consumable.
ELIM_RESOURCES = {
    "ngpus": "N",
    "ngpus_prohibited": "N",
    "ngpus_shared": "Y",
    "ngpus_excl_t": "Y",
    "ngpus_excl_p": "Y",
    "ngpus_physical": "Y",
}


def render(rendering: Rendering) -> None:
    classes = rendering.classes_for("lsf")
    lsf = rendering.fleet.site.settings.lsf
    for hardware, names in classes.items():
        if len(hardware.gpus) > LARGEST_HOST_MAX_GPU:
            raise NodeRenderError(names, f"LSF takes at most {LARGEST_HOST_MAX_GPU} GPUs a host")
        if hardware.settings.lsf != lsf:
            raise NodeRenderError(
                names, "the lsf settings hold for the whole cluster, so an override cannot change them"
            )
        if not lsf.gpu_req and any(gpu.wanted_mode == "exclusive_process" for gpu in hardware.gpus):
            rendering.warn(
                names,
                "LSF sets the compute mode for each job, and by default to shared. To keep exclusive_process, set "
                "lsf.gpu_req: num=1:mode=exclusive_process",
            )
    most = max((len(hardware.gpus) for hardware in classes), default=0)
    values = {
        "elim": lsf.elim,
        "elim_resources": ELIM_RESOURCES if lsf.elim else {},
        "gpu_req": lsf.gpu_req,
        "host_max_gpu": most if most > DEFAULT_HOST_MAX_GPU and not lsf.elim else None,
        "labels": _labels(classes),
    }
    files = {"lsf.conf": CONF, "lsf.shared": SHARED, "lsf.cluster": CLUSTER}
    hosts = rendering.hosts_for("lsf")
    for name, place in (files | {"lsb.resources": RESOURCES} if lsf.elim else files).items():
        rendering.files.append(File(f"lsf/{name}", rendering.text(f"lsf/{name}", **values), place, hosts))


def _labels(classes: dict[Hardware, list[str]]) -> dict[str, list[str]]:
    """Each label's VALUE@[HOST] entries, in the order of host names."""
    counts: dict[str, str] = {}
    models: dict[str, str] = {}
    for hardware, names in classes.items():
        offered = [gpu for gpu in hardware.gpus if not gpu.withheld]
        counts |= dict.fromkeys(names, str(len(offered)))
        if model := "_".join(dict.fromkeys(gpu.type for gpu in offered if gpu.type)):
            # LSF reads these as operators in a resource requirement.
            models |= dict.fromkeys(names, model.translate(str.maketrans(".+-", "___")))
    labels = {f"{OUR_PREFIX}count": counts, f"{OUR_PREFIX}model": models}
    return {label: [f"{hosts[name]}@[{name}]" for name in sorted(hosts)] for label, hosts in labels.items() if hosts}
