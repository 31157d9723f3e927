"""Large fleets, copied from the facts of one simulated machine."""

import functools

from msgspec.structs import replace

from tests.support import facts_of


@functools.cache
def facts(make):
    return facts_of(make())


def copy(original, name):
    gpus = tuple(replace(gpu, uuid=f"GPU-{name}-{position}") for position, gpu in enumerate(original.gpus))
    return replace(original, node=name, gpus=gpus)


def copies(original, count, pattern="gpu{:04}"):
    return {pattern.format(number): copy(original, pattern.format(number)) for number in range(1, count + 1)}


def with_gpus(original, only=None, **values):
    gpus = (replace(gpu, **values) if only in (None, at) else gpu for at, gpu in enumerate(original.gpus))
    return replace(original, gpus=tuple(gpus))


def with_minors(original, minors):
    gpus = (replace(gpu, minor=minor) for gpu, minor in zip(original.gpus, minors, strict=True))
    return replace(original, gpus=tuple(gpus))


def with_driver(original, version, **params):
    return replace(original, driver=replace(original.driver, version=version, params=original.driver.params | params))


def without_gpu(original, position):
    gone = original.gpus[position]
    kept = (gpu for gpu in original.gpus if gpu is not gone)
    gpus = (replace(gpu, links=tuple(link for link in gpu.links if link.peer != gone.pci)) for gpu in kept)
    return replace(original, gpus=tuple(gpus))


def with_nics(original, named, **values):
    """Change the NIC of this name. Without values, take it out."""
    nics = (replace(nic, **values) if nic.name == named else nic for nic in original.network.nics)
    kept = tuple(nic for nic in nics if values or nic.name != named)
    return replace(original, network=replace(original.network, nics=kept))
