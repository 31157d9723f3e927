"""A real H200 in a virtual machine: the stand-in NVML answers as its library did, and its facts stay readable.

real/h200-vm.json is what `gresgen collect` makes of that machine's sysfs, procfs and MemTotal, with those answers.
"""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

from gresgen.facts import codec, store
from tests.sim import catalog, tree
from tests.support import CORPUS, REPOSITORY, facts_of, gresgen, needs_corpus, rendered

PATH = Path(__file__).with_name("real") / "h200-vm.json"
# Makes the calls that it is given through pynvml, and prints each answer as the capture has it.
ASK = """
import json, sys, pynvml
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
for name, number in json.load(sys.stdin):
    arguments = [gpu] if name.startswith("nvmlDevice") and name != "nvmlDeviceGetCount" else []
    sizes = {"nvmlDeviceGetCpuAffinity": [1], "nvmlDeviceGetMemoryAffinity": [1, 0]}
    arguments += [int(number)] if number else sizes.get(name, [])
    arguments += [1] if name.endswith("ProfileInfo") else []
    try:
        answer = getattr(pynvml, name)(*arguments)
        fields = {key: getattr(answer, key) for key, _ in getattr(answer, "_fields_", ())}
        print(fields or (list(answer) if name.endswith("Affinity") else answer))
    except pynvml.NVMLError as error:
        print(f"NVML error {error.value}: {error}")
"""
ABSENT = "NVML error 13: Function Not Found"
# The stand-in has no PCI ids, none of its memory is in use, and its MIG profiles have no engines.
# The capture has version 2 of the profiles. The collector asks for version 1, which lacks the name.
UNMODELLED = re.compile(
    r"'(?:pciDeviceId|pciSubSystemId|free|used|(?!slice|instance)\w+Count)': \d+"
    r"|'version': 0, (?='id')|, 'name': 'MIG .*'"
)


def with_profiles():
    """The capture has no placements, so those are an H100's."""
    machine, sizes = catalog.h200_vm(), (16384, 33280, 71424, 71424, 143360, 16384, 33280)
    pairs = zip(catalog.seven_slices(), sizes, strict=True)
    profiles = tuple(dataclasses.replace(profile, memory_mib=size) for profile, size in pairs)
    return dataclasses.replace(machine, gpus=[dataclasses.replace(machine.gpus[0], mig_profiles=profiles)])


@needs_corpus
def test_the_stand_in_answers_as_the_real_library_did(tmp_path):
    real = re.findall(r"(?m)^(nvml\w+)\((\d*)\) -> (.*)", (CORPUS / "h200-vm/nvml-calls.txt").read_text())
    machine = with_profiles()
    env = tree.environment(machine, tree.write_tree(machine, tmp_path))
    calls = json.dumps([call[:2] for call in real])
    done = subprocess.run([sys.executable, "-c", ASK], input=calls, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = zip(real, done.stdout.splitlines(), strict=True)
    compared = [(name, number, wanted, given) for (name, number, wanted), given in answers if given != ABSENT]
    assert [call for call in compared if UNMODELLED.sub("", call[2]) != UNMODELLED.sub("", call[3])] == []
    source = "".join(path.read_text() for path in REPOSITORY.glob("gresgen/node/*/*.py"))
    used = {name for name, _, _ in real if re.search(rf"pynvml\.{name}\b", source)}
    assert used and used <= {call[0] for call in compared}


@needs_corpus
def test_the_collector_still_reads_that_machine_so(tmp_path):
    subprocess.run(["tar", "-xf", CORPUS / "h200-vm/sysroot.tar.gz", "-C", tmp_path], check=True)
    machine = catalog.h200_vm()
    env = tree.environment(machine, tree.write_tree(machine, tmp_path / "answers"))
    fresh = codec.decode(gresgen("collect", "--name=h200vm", "--sysroot", tmp_path, env=env).stdout, "h200vm")
    assert (fresh.cpu, fresh.driver) == (store.read_file(PATH).cpu, store.read_file(PATH).driver)
    assert_as_nvidia_smi_said(fresh)


@needs_corpus
def test_the_profiles_get_the_names_that_the_real_library_gave():
    real = re.findall(r"'name': 'MIG (\S+)'", (CORPUS / "h200-vm/nvml-calls.txt").read_text())
    assert [profile.name for profile in facts_of(with_profiles()).mig_profiles] == real


def assert_as_nvidia_smi_said(facts):
    (gpu,) = facts.gpus
    assert (gpu.pci, gpu.minor, gpu.nvml_index, gpu.model, gpu.memory_mib) == (
        "0000:00:06.0",
        0,
        0,
        "NVIDIA H200",
        143771,
    )
    assert (gpu.compute_mode, gpu.persistence_mode, gpu.mig_mode, gpu.links) == ("default", True, False, ())


def test_its_facts_render_a_complete_node():
    assert_as_nvidia_smi_said(store.read_file(PATH))
    files = rendered([store.read_file(PATH)], only="slurm")
    assert "Name=gpu Type=h200 File=/dev/nvidia0 Cores=0-15 " in files["slurm/gres.conf"]
    assert " RealMemory=127488 Gres=gpu:h200:1\n" in files["slurm/nodes.conf"]
