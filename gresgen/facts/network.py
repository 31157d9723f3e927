"""Keep a node's NICs through a time in which some are down or gone, so that its GPUs are not paired anew."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from gresgen.common.pci import pci_key
from gresgen.facts.schema import Network, Nic


def in_pci_order(nics: Iterable[Nic]) -> tuple[Nic, ...]:
    """The order decides the pairs, so it must not depend on a file's. NICs without addresses keep nvidia-smi's."""
    return tuple(sorted(nics, key=lambda nic: pci_key(nic.pci) if nic.pci else ()))


def label(nic: Nic) -> str:
    """Name a NIC in a message."""
    return f"{nic.name} ({nic.pci})" if nic.name and nic.pci else nic.name or nic.pci or "unnamed"


def match(old: Network, new: Network) -> list[tuple[Nic | None, Nic | None]]:
    """Tell which old NIC is which new one: by address, or by name where a side has no addresses."""
    field = "pci" if all(nic.pci for nic in (*old.nics, *new.nics)) else "name"
    before, after = ({getattr(nic, field): nic for nic in side.nics} for side in (old, new))
    return [(before.get(key), after.get(key)) for key in before | after]


def loss(old: Nic | None, new: Nic | None) -> str | None:
    """Say how a NIC that worked is worse off now, if it is."""
    if old is None or old.up is False:
        return None
    if new is None or new.up is False:
        return "is down" if new else "is gone"
    if old.gbit_per_s and new.gbit_per_s and new.gbit_per_s < old.gbit_per_s:
        return f"runs at {new.gbit_per_s} of its {old.gbit_per_s} Gb/s"
    return None


def with_stored_nics(stored: Network | None, fresh: Network | None) -> tuple[Network | None, list[str]]:
    """Give the fresh NICs, with those that are worse off as they were stored. Also words what is wrong with them."""
    if stored is None or fresh is None or stored == fresh:
        return fresh or stored, []
    pairs = match(stored, fresh)
    # With as many NICs as before, one that is gone from its address has only moved.
    has_fewer = len(fresh.nics) < len(stored.nics)
    names = {nic.name for nic in fresh.nics}
    nics, losses = [], []
    for old, new in pairs:
        if old and (lost := loss(old, new)) and (new or has_fewer):
            losses.append(f"NIC {label(old)} {lost}")
            if new:
                nics.append(replace(new, up=old.up, gbit_per_s=old.gbit_per_s))
            else:
                nics.append(replace(old, name=None) if old.name in names else old)
        elif new:
            nics.append(new)
    if not losses:
        return fresh, []
    return replace(fresh, nics=in_pci_order(nics), gpu_paths=fresh.gpu_paths or stored.gpu_paths), losses


def with_nics_up(network: Network | None, addresses: Collection[str]) -> Network | None:
    """The network as it was when the NICs at these addresses were up."""
    if network is None:
        return None
    nics = (replace(nic, up=True) if nic.up is False and nic.pci in addresses else nic for nic in network.nics)
    return replace(network, nics=tuple(nics))
