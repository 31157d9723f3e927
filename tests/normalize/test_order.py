"""The order of GPUs, and the link matrix."""

from hypothesis import given, strategies

from gresgen.facts import codec
from gresgen.normalize.fleet import normalize

ADDRESSES = strategies.lists(
    strategies.tuples(
        strategies.sampled_from([0, 1, 0xA, 0xFFFF, 0x10000, 0xFFFFFFFF]),
        strategies.integers(0, 255),
        strategies.integers(0, 31),
        strategies.integers(0, 7),
    ),
    min_size=1,
    max_size=16,
    unique=True,
)
SYSFS, NVML = "{:04x}:{:02x}:{:02x}.{}", "{:08X}:{:02X}:{:02X}.{}"


def gpus_of(cards):
    return normalize([codec.from_observation("n1", {"gpus": cards}, "test")]).nodes["n1"].hardware.gpus


@given(ADDRESSES, strategies.permutations(range(20)), strategies.sampled_from([SYSFS, NVML]))
def test_order_is_by_address_as_numbers_whatever_the_minors(addresses, minors, spelling):
    pairs = list(zip(addresses, minors, strict=False))
    gpus = gpus_of([{"vendor": "nvidia", "pci": spelling.format(*pci), "minor": minor} for pci, minor in pairs])
    assert [(gpu.ordinal, gpu.pci, gpu.kernel_path) for gpu in gpus] == [
        (rank, SYSFS.format(*pci), f"/dev/nvidia{minor}") for rank, (pci, minor) in enumerate(sorted(pairs))
    ]


@given(ADDRESSES)
def test_amd_follows_kfd_whatever_the_addresses(addresses):
    cards = [{"vendor": "amd", "pci": SYSFS.format(*pci), "kfd_node": 2 + rank} for rank, pci in enumerate(addresses)]
    assert [gpu.pci for gpu in gpus_of(cards[::-1])] == [card["pci"] for card in cards]


@given(ADDRESSES)
def test_link_columns_follow_the_order(addresses):
    def lanes(one, other):
        return (one[1] + other[1]) % 4

    def card(pci):
        peers = [peer for peer in addresses if peer != pci and lanes(pci, peer)]
        links = [{"peer": NVML.format(*peer), "lanes": lanes(pci, peer)} for peer in peers]
        return {"vendor": "nvidia", "pci": SYSFS.format(*pci), "links": links}

    ranked = sorted(addresses)
    assert [gpu.links for gpu in gpus_of([card(pci) for pci in addresses])] == [
        tuple(-1 if peer == pci else lanes(pci, peer) for peer in ranked) for pci in ranked
    ]
