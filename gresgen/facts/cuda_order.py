"""CUDA's default order in the facts. CUDA may answer in one run and not in the next, which is no change."""

from collections.abc import Iterable

from msgspec.structs import replace

from gresgen.facts.schema import Facts, GpuFacts


def knows_cuda_order(facts: Facts) -> bool:
    return any(gpu.cuda_index is not None for gpu in facts.gpus)


def with_stored_cuda_order(stored: Facts, fresh: Facts) -> Facts:
    """Keep the stored order where the fresh facts have none, as long as each address has the same model."""
    if not knows_cuda_order(stored) or knows_cuda_order(fresh):
        return fresh
    index_of = {_what_decides_order(gpu): gpu.cuda_index for gpu in stored.gpus}
    if index_of.keys() != set(map(_what_decides_order, fresh.gpus)):
        return fresh
    gpus = [replace(gpu, cuda_index=index_of[_what_decides_order(gpu)]) for gpu in fresh.gpus]
    return replace(fresh, gpus=tuple(gpus))


def with_order_as_known_in(installed: Facts | None, stored: Facts) -> Facts:
    """The stored facts, which then know the order only if the installed ones did. Two known orders may differ."""
    if installed is None:
        return stored
    if knows_cuda_order(stored) and not knows_cuda_order(installed):
        return replace(stored, gpus=without_cuda_order(stored.gpus))
    return with_stored_cuda_order(installed, stored)


def without_cuda_order(gpus: Iterable[GpuFacts]) -> tuple[GpuFacts, ...]:
    return tuple([replace(gpu, cuda_index=None) for gpu in gpus])


def _what_decides_order(gpu: GpuFacts) -> tuple[str, str | None, bool]:
    return gpu.pci, gpu.model, bool(gpu.mig_mode)
