"""Put a node of the cluster view before the judge of the binding, in common/."""

import functools

from gresgen.cluster.node import SlurmNodeView
from gresgen.common.binding import ListedGpu, NodeBinding, RealGpu, RealInstance
from gresgen.common.faults import Fault
from gresgen.common.harms import all_faults
from gresgen.normalize.model import Gpu


def faults_of(node: SlurmNodeView) -> list[Fault]:
    """What is wrong with the binding of a node that has facts."""
    return all_faults(binding_of(node))


def binding_of(node: SlurmNodeView) -> NodeBinding:
    hardware = node.hardware
    assert hardware, "only a node with facts can be judged"
    cards = tuple(map(real_gpu, hardware.gpus))
    listed = []
    for record in node.gpus:
        gpu = hardware.gpu_of(record)
        card = cards[gpu.index] if gpu else None
        listed.append(ListedGpu(record.files, record.type, record.cores, card, record.detected_gpu is not None))
    # A path of the site's own making may be any of the cards.
    are_known = not node.autodetect_unknown and all(gpu.card for gpu in listed)
    is_complete = are_known and len(listed) >= node.configured_count("gpu")
    return NodeBinding(cards, tuple(listed), is_complete, hardware.cores, node.release, node.environment)


@functools.lru_cache(maxsize=1 << 12)
def real_gpu(gpu: Gpu) -> RealGpu:
    return RealGpu(
        place=gpu.index,
        vendor=gpu.vendor,
        pci=gpu.pci,
        name=gpu.kernel_path or gpu.pci,
        model=gpu.model,
        type=gpu.type,
        cpus=gpu.cpus,
        cuda_index=gpu.cuda_index,
        withheld=gpu.withheld,
        mig_mode=gpu.mig_mode,
        mig=tuple(RealInstance(instance.profile, instance.files) for instance in gpu.mig),
    )
