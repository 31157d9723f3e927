"""Real captures, against what a plain search of each file finds."""

import re

import pytest

from gresgen.captures import import_captures
from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from tests.support import CORPUS, needs_corpus, rendered

pytestmark = needs_corpus
TRUNCATED = "gpud-h100-truncated.txt"
# Their sources kept only some of the GPUs that they count.
PARTIAL = ["dlws-v100-sxm3-retired-pages.xml", "pai-2xgtx1070.xml", "telegraf-a100-sxm4-v12.xml"]
SMI = sorted(path for path in CORPUS.glob("nvidia-smi-*/*") if path.name != TRUNCATED)
LSTOPO = sorted(CORPUS.glob("hwloc-xml/*.xml"))


def facts_in(path):
    return import_captures("n1", [path], accept=path.name in PARTIAL)[0]


def gpus_in(path):
    return normalize([facts_in(path)]).nodes["n1"].hardware.gpus


def numbers_of(address):
    return [int(part, 16) for part in re.split("[:.]", address)]


@pytest.mark.parametrize("path", SMI, ids=lambda path: path.name)
def test_nvidia_smi_gives_the_stated_order_minors_and_models(path):
    text = path.read_text().split("NVSMI LOG")[-1]
    addresses = re.findall(r'(?m)(?:^GPU |<gpu id=")(\w{8}:[\w:.]+)', text)
    minors = [int(minor) for minor in re.findall(r"(?:Minor Number +: |<minor_number>)(\d+)", text)] or [None]
    models = re.findall(r"(?:\n    Product Name +: |<product_name>)([^<\n]+)", text)
    stated = sorted(zip(map(numbers_of, addresses), minors, models, strict=True))
    assert [(numbers_of(gpu.pci), gpu.minor, gpu.model) for gpu in gpus_in(path)] == stated
    if "<mig_device>" not in text:
        conf = rendered([facts_in(path)])["slurm/gres.conf"]
        files = ["/dev/gresgen/gpu0" if minor is None else f"/dev/nvidia{minor}" for _, minor, _ in stated]
        assert re.findall(r" File=(/\S+)", conf) == ([] if "AutoDetect=nvml" in conf else files)


@pytest.mark.parametrize("name", PARTIAL)
def test_captures_of_some_of_the_gpus_say_so(name):
    facts, warnings = import_captures("n1", [CORPUS / "nvidia-smi-xml" / name])
    assert facts.undescribed_gpus and "truncated, edited or taken with -i" in "".join(warnings)


def test_a_truncated_capture_names_the_cause():
    with pytest.raises(GresgenError, match=rf"{TRUNCATED}:\d+: .*truncated"):
        import_captures("n1", [CORPUS / "nvidia-smi-q" / TRUNCATED])


def test_mig_devices():
    (named,) = facts_in(CORPUS / "nvidia-smi-q/exporter-bundle-h100-mig.txt").gpus
    assert [device.profile for device in named.mig_devices] == ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]
    (unnamed,) = facts_in(CORPUS / "nvidia-smi-xml/telegraf-a100-sxm4-v12.xml").gpus
    assert [(device.gpu_instance, device.profile, device.memory_mib) for device in unnamed.mig_devices] == [
        (instance, None, 19968) for instance in (3, 4, 5, 6)
    ]


@pytest.mark.parametrize("path", LSTOPO, ids=lambda path: path.name)
def test_lstopo_gives_the_stated_gpus_and_numbers(path):
    stated = []
    for device in path.read_text().split('type="PCIDev"')[1:]:
        if found := re.search(r'pci_busid="(\S+)" pci_type="(?:03..|1200) \[(10de|1002):', device.partition(">")[0]):
            numbers = [re.search(rf'name="{library}(\d+)"', device) for library in ("nvml", "cuda")]
            entry = (found[2] == "1002", numbers_of(found[1]), *(number and int(number[1]) for number in numbers))
            stated += [entry] * max(1, device.count('name="rsmi'))
    gpus = gpus_in(path)
    assert [(gpu.vendor == "amd", numbers_of(gpu.pci), gpu.nvml_index, gpu.cuda_index) for gpu in gpus] == sorted(
        stated
    )
    assert all(gpu.minor is None for gpu in gpus if gpu.vendor == "nvidia")
    conf = rendered([facts_in(path)])["slurm/gres.conf"]
    assert bool(re.search(r"Cores=\d", conf)) == (bool(gpus) and 'type="Core"' in path.read_text())


@pytest.mark.parametrize(
    ("name", "first_row", "switch_lanes"),
    [
        ("turin-4xh200-nvml", (-1, 6, 6, 6), 0),
        ("turin-4xh200-no-nvml", None, 0),
        ("power8-4xp100", (-1, 2, 0, 0), 0),
        ("dgx2-16xv100", (-1, *[0] * 15), 6),
        ("tioga-4xmi250x", (-1, *[1] * 7), 0),
        ("tuolumne-4xmi300a-spx", (-1, 1, 1, 1), 0),
    ],
)
def test_links(name, first_row, switch_lanes):
    gpus = gpus_in(CORPUS / f"hwloc-xml/{name}.xml")
    assert gpus[0].links == first_row
    assert {gpu.switch_lanes for gpu in gpus} == {switch_lanes}
    assert all(sorted(gpu.links or ()) == sorted(first_row or ()) for gpu in gpus)


def test_two_captures_of_one_machine_join():
    with_nvml, without = (CORPUS / f"hwloc-xml/turin-4xh200-{kind}.xml" for kind in ("nvml", "no-nvml"))
    facts = import_captures("n1", [without, with_nvml])[0]
    assert facts == facts_in(with_nvml)
    assert [gpu.numa_node for gpu in facts.gpus] == [1, 2, 6, 7]


def nics_in(name, **settings):
    node = normalize([facts_in(CORPUS / f"hwloc-xml/{name}.xml")], Site(settings)).nodes["n1"]
    return [",".join(nic.name for nic in nics) for nics in node.nics.of_gpu]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tioga-4xmi250x", [f"hsi{index // 2}" for index in range(8)]),
        ("tuolumne-4xmi300a-spx", [f"hsi{index}" for index in range(4)]),
        ("tuolumne-4xmi300a-cpx", [f"hsi{index // 6}" for index in range(24)]),
        ("summit-6xv100", ["mlx5_0,mlx5_1"] * 3 + ["mlx5_2,mlx5_3"] * 3),
        ("aws-p5.48xl-pruned", [",".join(f"rdmap{79 + 17 * gpu + n}s0" for n in range(4)) for gpu in range(8)]),
        ("aws-p4d.24xl-pruned", [f"rdmap{bus}s27" for bus in (16, 16, 32, 32, 144, 144, 160, 160)]),
        ("aws-p6-b200.48xl-pruned", [f"rdmap{bus}s0" for bus in (79, 80, 96, 97, 113, 114, 132, 133)]),
        # The ports of mlx5_0 and mlx5_3, which are beside the first two GPUs, are down.
        ("turin-4xh200-nvml", ["mlx5_4", "mlx5_5"] * 2),
    ],
)
def test_each_gpus_nics(name, expected):
    assert nics_in(name) == expected


def test_nics_that_the_settings_name_are_paired_though_they_are_down():
    beside_the_gpus = ["mlx5_0", "mlx5_3", "mlx5_4", "mlx5_5"]
    assert nics_in("turin-4xh200-nvml", nics=beside_the_gpus[::-1]) == beside_the_gpus
