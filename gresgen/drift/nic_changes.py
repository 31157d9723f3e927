"""Word the changes in a node's NICs."""

from collections.abc import Iterator

from msgspec.structs import replace

from gresgen.facts.network import label, match
from gresgen.facts.schema import Network, Nic
from gresgen.normalize.model import Node
from gresgen.present import describe


def renamed(old: Network, new: Network) -> str:
    return "; ".join(
        f"NIC {after.pci}: {describe.arrow(before.name, after.name)}"
        for before, after in match(old, new)
        if before and after and after.name and before.name not in (None, after.name)
    )


def others(old: Network, new: Network) -> Iterator[str]:
    """Word each change but those of names."""
    for before, after in match(old, new):
        if before and after:
            if changed := describe.fields(describe.changed_fields(replace(before, name=after.name), after)):
                yield f"NIC {label(after)}: {changed}"
        elif nic := before or after:
            yield f"NIC {label(nic)} is {'new' if after else 'gone'}"
    if changed := describe.fields(describe.changed_fields(old.gpu_paths, new.gpu_paths, "gpu_paths")):
        yield changed


def new_pairs(old: Node, new: Node) -> str:
    """Name the GPUs that have other NICs now."""
    before = dict(zip((gpu.pci for gpu in old.gpu_facts), old.nics.of_gpu, strict=True))
    statements = [
        (gpu, describe.arrow(describe.nic_names(before[gpu.pci]), describe.nic_names(nics)))
        for gpu, nics in zip(new.gpu_facts, new.nics.of_gpu, strict=True)
        if _identities(before.get(gpu.pci, nics)) != _identities(nics)
    ]
    return describe.for_gpus(statements, new.gpu_facts)


def _identities(nics: tuple[Nic, ...]) -> list[str | None]:
    return [nic.pci or nic.name for nic in nics]
