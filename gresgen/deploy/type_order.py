"""Find the nodes where the order of the Types in Gres= would give jobs the wrong model after a removal.

`earlier` has, for each node whose Types adopt put into PCI order, the Gres= that it had.
"""

from collections.abc import Iterator

from gresgen.adopt.patch import has_other_type_order
from gresgen.cluster.cuda_order import has_mixed_models
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import Since


def edits_to_take_back(restored: ClusterView, earlier: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each node that still has adopt's edit, with a sentence. It is for jobs that get no CUDA_DEVICE_ORDER."""
    for name, line, now in _where_order_decides(restored, earlier):
        if has_other_type_order(earlier[name], now):
            text = (
                "jobs may get another model than their Type stands for, because adopt's edit of Gres= is still "
                f"there, and CUDA will count the fastest GPU first. At {line.place}, or in that file's backup "
                f"if it has one, change Gres={now} back to Gres={earlier[name]} on every host"
            )
            yield name, text


def edits_by_hand(restored: ClusterView) -> Iterator[tuple[str, str]]:
    """Yield each mixed node whose Gres= looks reordered although no setting says so, with a sentence.

    The sign is that it makes PCI order of gres.conf lines which stand in another. It is for jobs without the variable.
    """
    for names, node, hardware in restored.node_classes():
        if not (node.line and hardware and _goes_by_index(node) and has_mixed_models(hardware.gpus)):
            continue
        now = node.line.spec.pairs.get("gres", "")
        by_lines = list(dict.fromkeys(line.entry.type or "" for line in node.lines_of.get("gpu", ())))
        places = [gpu.index for record in node.gpus if (gpu := hardware.gpu_of(record))]
        if places == sorted(places) and has_other_type_order(",".join(f"gpu:{name}:" for name in by_lines), now):
            text = (
                f"jobs may get another model than their Type stands for, because Gres={now} is in PCI order, and CUDA "
                f"will count the fastest GPU first. If you reordered it for gresgen, put the Types at "
                f"{node.line.place} back on every host, to the order of your gres.conf: {', '.join(by_lines)}"
            )
            yield from ((name, text) for name in names)


def edits_to_keep(restored: ClusterView, earlier: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each node that lacks adopt's edit, with a sentence. It is for jobs that get the variable at login."""
    for name, line, now in _where_order_decides(restored, earlier):
        if not has_other_type_order(earlier[name], now):
            text = (
                "jobs may get another model than their Type stands for, because your login script sets "
                f"CUDA_DEVICE_ORDER=PCI_BUS_ID, and Gres={now} is not in PCI order. At {line.place}, or in that "
                "file's backup if it has one, put the Types into PCI order on every host. Or, once the node is "
                "drained and idle, take the variable out of /etc/profile.d and /etc/environment"
            )
            yield name, text


def _where_order_decides(view: ClusterView, earlier: dict[str, str]) -> Iterator[tuple[str, NodeLine, str]]:
    """The edited nodes on which the order of the Types decides a job's GPU, each with its line and its Gres=."""
    for names, node, _ in view.node_classes():
        if node.line and _goes_by_index(node):
            for name in filter(earlier.__contains__, names):
                yield name, node.line, node.line.spec.pairs.get("gres", "")


def _goes_by_index(node: SlurmNodeView) -> bool:
    return not node.confined and node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX)
