"""Find the nodes where adopt's edit of Gres= would give jobs the wrong model after a removal."""

import contextlib
from collections.abc import Iterator

from gresgen.adopt.patch import has_other_type_order
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.deploy.record import InstallRecord
from gresgen.errors import GresgenError
from gresgen.slurm_releases import Since


def gres_before_adopt(record: InstallRecord) -> dict[str, str]:
    """For each node whose Types adopt put into another order, the Gres= that it had."""
    sites = {}
    for key in set(record.made_with.values()):
        # Another release may have written them.
        with contextlib.suppress(GresgenError):
            sites[key] = record.site(key)
    settings = ((name, sites[key].for_node(name)) for name, key in record.made_with.items() if key in sites)
    return {name: gres for name, each in settings if (gres := each.slurm.gres_before_adopt)}


def edits_to_take_back(restored: ClusterView, earlier: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each such node with a sentence that names the edit. It is for jobs that get no CUDA_DEVICE_ORDER."""
    for names, node, _ in restored.node_classes():
        if not (node.line and _jobs_go_by_index(node)):
            continue
        now = node.line.spec.pairs.get("gres", "")
        for name in filter(earlier.__contains__, names):
            if has_other_type_order(earlier[name], now):
                text = (
                    "jobs may get another model than their Type stands for, because adopt's edit of Gres= is still "
                    f"there, and CUDA will count the fastest GPU first. At {node.line.place}, or in that file's backup "
                    f"if it has one, change Gres={now} back to Gres={earlier[name]} on every host"
                )
                yield name, text


def _jobs_go_by_index(node: SlurmNodeView) -> bool:
    """Whether the order of the Types in Gres= decides which GPU a job runs on."""
    return not node.confined and node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX)
