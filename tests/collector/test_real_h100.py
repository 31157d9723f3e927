"""The facts that `gresgen collect` gave on a real H100 in a virtual machine, with the UUID replaced."""

from pathlib import Path

from gresgen.facts import codec, store
from tests.support import rendered

PATH = Path(__file__).with_name("real") / "h100-vm.json"


def test_they_open_whole_and_hold_what_nvidia_smi_said():
    facts = store.read_file(PATH)
    assert codec.encode(facts) == PATH.read_bytes().replace(b'"format": 2', b'"format": 3')
    (gpu,) = facts.gpus
    assert (gpu.pci, gpu.minor, gpu.nvml_index, gpu.memory_mib, gpu.local_cpus) == ("0000:00:06.0", 0, 0, 81559, "0-15")


def test_they_render_a_complete_node():
    files = rendered([store.read_file(PATH)], only="slurm")
    assert "Name=gpu Type=h100_80gb_hbm3 File=/dev/nvidia0 Cores=0-15 " in files["slurm/gres.conf"]
    # Its MemTotal was 131961328 kB, which slurmd takes for 128868 MiB.
    assert " RealMemory=127488 Gres=gpu:h100_80gb_hbm3:1\n" in files["slurm/nodes.conf"]
