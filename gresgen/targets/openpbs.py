"""OpenPBS: the ngpus resource, and a vnode file for each node."""

import re

from gresgen.normalize.model import Hardware
from gresgen.targets.merging import MergeError, merge_keys
from gresgen.targets.rendering import File, InstallLocation, Rendering

_RESOURCES = r"""[ \t]*(?P<key>resources)[ \t]*:[ \t]*(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s"'#]+)"""


def merge_sched_config(theirs: str, ours: str) -> str:
    merged = merge_keys(theirs, ours, _RESOURCES, _with_resource)
    if merged.count("resources") > theirs.count("resources"):
        # A list of ngpus alone would stop the scheduler from counting CPUs and memory.
        raise MergeError('it has no line like resources: "ncpus, mem" to add ngpus to. Add such a line')
    return merged


def _with_resource(key: str, theirs: str, ours: str) -> str:
    quote = theirs[0] if theirs[0] in "\"'" else ""
    listed, resource = theirs.strip(quote), ours.strip('"')
    if resource in map(str.strip, listed.split(",")):
        return theirs
    # Without quotes a space may end the list, so ours goes first and with none.
    return quote + ", ".join(filter(None, [listed, resource])) + quote if quote else f"{resource},{listed}"


def mom_name(pbs_conf: str, hostname: str | None) -> str | None:
    """The name of a MOM's own vnode. A vnode file with any other name makes a second vnode, without CPUs."""
    named = re.findall(r"(?m)^PBS_MOM_NODE_NAME=([\w.-]+)", pbs_conf)
    return named[-1] if named else hostname and hostname.partition(".")[0]


SCHED_CONFIG = InstallLocation("openpbs", "sched_priv/sched_config", merge_sched_config)
# Where `pbs_mom -s insert gresgen FILE` would put it.
VNODES = InstallLocation("openpbs", "mom_priv/config.d/gresgen")
PLACES = (SCHED_CONFIG, VNODES)
# OpenPBS allows no comment in a vnode file, so ours is known by its whole text.
SHAPE = r"\$configversion 2\n\S+: resources_available\.ngpus = \d+\n"


def render(rendering: Rendering) -> None:
    hosts = rendering.hosts_for("openpbs")
    rendering.files.append(File("openpbs/qmgr.txt", rendering.text("openpbs/qmgr.txt")))
    rendering.files.append(File("openpbs/sched_config", rendering.text("openpbs/sched_config"), SCHED_CONFIG, hosts))
    counts: dict[str, int] = {}
    for hardware, names in rendering.classes_for("openpbs").items():
        counts |= dict.fromkeys(names, gpu_count(hardware))
    unset = rendering.text("openpbs/qmgr-unset.txt", nodes=sorted(counts))
    rendering.files.append(File("openpbs/qmgr-unset.txt", unset))
    for name, count in counts.items():
        text = rendering.text("openpbs/vnodes", node=name, count=count)
        rendering.files.append(File(f"openpbs/vnodes/{name}", text, VNODES, (name,)))


def gpu_count(hardware: Hardware) -> int:
    """A node's ngpus."""
    return sum(len(gpu.mig) or 1 for gpu in hardware.gpus if not gpu.withheld)
