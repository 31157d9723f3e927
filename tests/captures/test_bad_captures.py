"""Bad captures get one message with file, line and cause."""

import re

import pytest
from hypothesis import given, settings, strategies

from gresgen.captures.files import MAX_CAPTURE_BYTES
from gresgen.captures.markup import MAX_DEPTH
from gresgen.errors import GresgenError
from tests.captures.samples import imported, line_of, lstopo_xml, saved, smi_listing, smi_text, smi_xml
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine, link_all
from tests.support import gresgen


def small():
    gpus = [Gpu(at(1), 1, 0, mig=[("1g.5gb", 9)]), Gpu(at(2), 0, 1)]
    return Machine("n1", Cpus(cores_per_numa=1), link_all(gpus, 4))


TEXT, XML, LSTOPO = smi_text(small()), smi_xml(small()), lstopo_xml(small(), cuda_order=[1, 0])


def refusal(folder, *texts):
    with pytest.raises(GresgenError) as caught:
        imported(folder, *texts)
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("text", "old", "new", "cause"),
    [
        (TEXT, "40960 MiB", "40 GiB", "'40 GiB' is not a size such as 40960 MiB"),
        (TEXT, "SXM4-40GB", "SXM4-40GB\0", "is not a model's name"),
        (TEXT, "Default", "Shared", "'shared' is not a compute mode"),
        (TEXT, "00000000:02:00.0", "00000000:02:0", "is not a PCI address"),
        (TEXT, "00000000:02:00.0", "0000:01:00.0", "a second GPU at the address 0000:01:00.0"),
        (TEXT, "GPU 00000000:02:00.0", "Unable to determine the device handle for GPU1", "could not reach a GPU"),
        (TEXT, "550.127.05", "new", "'new' is not a driver version"),
        (XML, "<minor_number>0<", "<minor_number>-1<", "'-1' is not a number"),
        (XML, "<minor_number>0<", "<minor_number >1<", "both have the minor 1"),
        (XML, "<uuid>GPU", "<uuid>$(x)", "is not a UUID"),
        (XML, ">Default<", ">GPU is lost<", "could not reach a GPU"),
        (XML, "</uuid>", "</uid>", "not well-formed XML: mismatched tag"),
        (XML, "<uuid>GPU", "<uuid>&name;", "not well-formed XML: undefined entity"),
        (XML, "<nvidia_smi_log>", "<html>", "its root is <html>"),
        (LSTOPO, 'version="2.0"', 'version="4.0"', "format 4.0 is newer than 3"),
        (LSTOPO, 'os_index="3"', 'os_index="x"', "'x' is not a number"),
        (LSTOPO, 'Node" os_index="0" cpuset="0x', 'Node" os_index="0" cpuset="0-3,', "is not a CPU mask"),
        (LSTOPO, 'pci_type="0302', 'pci_type="3D', "is not a pci_type"),
        (LSTOPO, 'name="NVLinkBandwidth">', 'name="NVLinkBandwidth"><indexes>7</indexes>', "9 values for 4 objects"),
    ],
    ids=lambda value: value if len(value) < 100 else "",
)
def test_a_bad_value_is_named_with_its_line(text, old, new, cause, tmp_path):
    message = refusal(tmp_path, text.replace(old, new, 1))
    assert message.startswith(f"capture0:{line_of(text, old)}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n \n", "capture0:1: the file is empty"),
        ("\nFailed to initialize NVML: Unknown Error", "capture0:2: not the output of .*'Failed to initialize NVML"),
        (re.sub("(?m)^ +", "", TEXT), "no indented lines follow this GPU"),
        ("<nvidia_smi_log/>", "lists no GPU"),
        ("<topology/>", "describes 0 machines"),
        (XML + XML, "junk after document element"),
        (smi_listing(small()), "add the output of nvidia-smi -q -x"),
        ("<topology>" + "<object>" * MAX_DEPTH, f"nested deeper than the limit of {MAX_DEPTH}"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_capture_is_refused(text, cause, tmp_path):
    assert re.search(cause, refusal(tmp_path, text))


@given(strategies.sampled_from([TEXT, XML, LSTOPO]), strategies.floats(0, 1))
def test_a_capture_cut_anywhere_is_refused_or_known_to_lack_gpus(tmp_path, text, share):
    first = text.index("Attached GPUs") if text is TEXT else len("<?xml")
    last = text.rindex("Processes") if text is TEXT else text.rindex(">")
    cut = text[: first + int(share * (last - first))]
    try:
        # Text that ends just before a GPU looks like the output of nvidia-smi -i.
        assert imported(tmp_path, cut).undescribed_gpus and text is TEXT
    except GresgenError as error:
        assert re.search(r"capture0:\d+: .*(truncated|lists no GPU)", str(error))


@settings(max_examples=300)
@given(strategies.data())
def test_damage_gives_facts_or_one_line_with_the_file(tmp_path, data):
    texts = [TEXT, XML, LSTOPO, smi_listing(small())]
    which = data.draw(strategies.integers(0, 3))
    pieces = re.split(r'(\n|"|[<>]|: )', texts[which])
    junk = strategies.sampled_from(["", "0", "9" * 30, "N/A", "²", "\0", "\x1b[2J", "PU", "nvml0", "ffff:ff:1f.7"])
    for _ in range(data.draw(strategies.integers(1, 3))):
        pieces[data.draw(strategies.integers(0, len(pieces) - 1))] = data.draw(junk | strategies.sampled_from(pieces))
    texts[which] = "".join(pieces)
    try:
        facts = imported(tmp_path, *(texts if data.draw(strategies.booleans()) else [texts[which]]))
    except GresgenError as error:
        assert str(error).startswith(f"{tmp_path}/capture") and str(error).isprintable()
    else:
        assert len(facts.gpus) <= 2


def test_entities_are_refused_and_the_dtd_is_not_read(tmp_path):
    (tmp_path / "nvsmi.dtd").write_text('<!ENTITY model "from the DTD">')
    using = XML.replace("NVIDIA A100-SXM4-40GB", "&model;")
    assert "undefined entity" in refusal(tmp_path, using.replace("nvsmi_device_v12.dtd", f"{tmp_path}/nvsmi.dtd"))
    for declared in ['model "text"', f'model SYSTEM "{tmp_path}/nvsmi.dtd"', '% part "text"']:
        text = using.replace('.dtd">', f'.dtd" [<!ENTITY {declared}>]>')
        assert refusal(tmp_path, text).startswith("capture0:2: declares an XML entity")


def test_the_size_limit_holds(tmp_path):
    assert refusal(tmp_path, XML.ljust(MAX_CAPTURE_BYTES + 1)) == "capture0: larger than the limit of 16 MiB"


@pytest.mark.parametrize("smi", [smi_text, smi_xml])
def test_a_capture_that_lacks_gpus_renders_only_with_accept(smi, tmp_path):
    text = smi(catalog.reversed_minors(), slice(1, 3))
    said = gresgen("import", "--name=n1", *saved(tmp_path, text), "-o", tmp_path / "facts").stderr
    assert "counts 4 GPUs and describes 2, so its output was truncated" in said
    assert "lack 2 of its GPUs" in gresgen("render", tmp_path / "facts", "-o", tmp_path / "out", status=2).stderr
    assert imported(tmp_path, text, accept=True).undescribed_gpus == 0
    assert [(gpu.minor, gpu.nvml_index) for gpu in imported(tmp_path, text, accept=True).gpus] == [(2, None), (1, None)]


def test_a_card_that_only_the_bus_shows_needs_accept(tmp_path):
    machine = small()
    machine.gpus[0].state = "vfio"
    texts = smi_xml(machine), lstopo_xml(machine)
    assert f"GPU {at(1)} is on the bus and nvidia-smi lacks it" in refusal(tmp_path, *texts)
    assert [gpu.pci for gpu in imported(tmp_path, *texts, accept=True).gpus] == [at(2)]


def without_a_gpu():
    machine = small()
    machine.gpus.pop()
    return machine


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (TEXT, XML.replace("<minor_number>1", "<minor_number>5"), "minor is 5 here and 1 at capture0:"),
        (XML, LSTOPO.replace("GPU-", "GPU-0"), f"GPU {at(1)}: uuid is GPU-0"),
        (XML, LSTOPO.replace("A100", "H100"), "model is NVIDIA H100-SXM4-40GB here and NVIDIA A100-SXM4-40GB"),
        (XML, TEXT.replace("550.127.05", "560.35.03"), "driver differs from the capture at capture0:4"),
        (XML, LSTOPO.replace(at(2), at(3)), f"GPU {at(2)} is not among the devices of capture1"),
        (smi_xml(without_a_gpu()), LSTOPO, f"with GPU {at(2)} there are 2 GPUs, and capture0:5 counts 1"),
        (
            LSTOPO,
            LSTOPO.replace('"Package" os_index="1"', '"Package" os_index="8"'),
            "cpu differs from the capture at capture0:4",
        ),
        (XML, smi_listing(small()).replace("Device  0", "Device  1"), f"the MIG devices of GPU {at(1)} are not as"),
        (XML, smi_listing(catalog.partly_mig()), "has a GPU with this UUID"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_captures_that_contradict_each_other(first, second, cause, tmp_path):
    message = refusal(tmp_path, first, second)
    assert re.match(r"capture\d:\d+: ", message)
    assert cause in message


def test_the_command_exits_with_2_and_stores_nothing(tmp_path):
    (cut,) = saved(tmp_path, XML[:400])
    done = gresgen("import", "--name", "n1", cut, "-o", tmp_path / "facts", status=2)
    assert re.fullmatch(rf"gresgen: {cut}:\d+: truncated: .*\n", done.stderr)
    assert not (tmp_path / "facts").exists()
    assert "No such file" in gresgen("import", "--name", "n1", tmp_path / "absent", status=2).stderr
    assert "not a host name" in gresgen("import", "--name", "../n1", cut, status=2).stderr
