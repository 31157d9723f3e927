"""nvidia-smi topo -m, lscpu, bug reports, and output that import cannot use."""

import gzip
import re

import pytest
from hypothesis import given, settings, strategies

from gresgen.captures import files, import_captures
from gresgen.errors import GresgenError
from gresgen.facts.codec import cpu_set
from gresgen.normalize.fleet import normalize
from tests.captures.samples import imported, lstopo_xml, saved, smi_text, smi_xml
from tests.captures.test_bad_captures import refusal
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine, link_all
from tests.support import CORPUS, needs_corpus, rendered

MACHINE = Machine("n1", Cpus(cores_per_numa=8, threads=1), link_all([Gpu(at(0x17), 0, 0), Gpu(at(0xCA), 1, 1)], 4))
SMI = smi_text(MACHINE)
TOPO = """\t\x1b[4mGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tNV4\tSYS\tPIX\t0-7\t0\t\tN/A
GPU1\tNV4\t X \tNODE\tSYS\t8-15\t1\t\tN/A
NIC0\tSYS\tNODE\t X \tSYS
NIC1\tPIX\tSYS\tSYS\t X

Legend:

  X    = Self
  PIX  = One bridge
  NV#  = So many links

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_1
"""


def lscpu(cpus):
    lines = [f"CPU(s): {len(cpus.of_numa(-1))}", f"Thread(s) per core: {cpus.threads}", f"Socket(s): {cpus.sockets}"]
    lines += [f"NUMA node{node} CPU(s): {','.join(map(str, cpus.of_numa(node)))}" for node in range(cpus.numa_count)]
    return "\n".join(["Architecture: x86_64", *lines, ""])


def lscpu_table(cpus, option):
    rows = sorted((cpu, n, core.socket, core.numa, core.l3) for n, core in enumerate(cpus.cores()) for cpu in core.cpus)
    if option == "-p":
        header, row, offline = "# CPU,Core,Socket,Node,,L1d,L3", "{0},{1},{2},{3},,{1},{4}", "{},,,,,,"
    else:
        header, row, offline = "CPU NODE SOCKET CORE L1d:L3 ONLINE", "  {0} {3} {2} {1} {1}:{4} yes", "{} - - - - no"
    return "\n".join([header, *(row.format(*each) for each in rows), *map(offline.format, cpus.offline), ""])


LSCPU = lscpu(MACHINE.cpus)
ALL = SMI + TOPO + LSCPU


def warnings_of(folder, *texts):
    return "\n".join(import_captures("n1", saved(folder, *texts))[1]).replace(f"{folder}/", "")


def nic_names(facts):
    return [",".join(nic.name for nic in nics) for nics in normalize([facts]).nodes["n1"].nics.of_gpu]


def test_the_matrix_and_lscpu_give_cores_links_and_nics(tmp_path):
    facts = imported(tmp_path, SMI, TOPO, LSCPU)
    conf = rendered([facts])["slurm/gres.conf"]
    assert re.findall(r"Cores=(\S+) Links=(\S+)", conf) == [("0-7", "-1,4"), ("8-15", "4,-1")]
    assert nic_names(facts) == ["mlx5_1", "mlx5_0"]
    assert warnings_of(tmp_path, SMI, TOPO, LSCPU) == ""
    for text in (ALL, LSCPU + TOPO + SMI, TOPO + smi_xml(MACHINE) + LSCPU, ALL.replace("\n", "\r\n\r\n").expandtabs()):
        assert imported(tmp_path, text) == facts
    assert imported(tmp_path, ALL.replace(" ", "\N{NO-BREAK SPACE}")) == facts


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


TABLES = [lscpu_table(MACHINE.cpus, option) for option in ("-p", "-e")]
PASTES = {
    "quoted in a mail": lambda text: prefixed("> > ", text),
    "commented out": lambda text: prefixed("# ", text),
    "in a chat": lambda text: f"```{text.strip()}```\n",
    "from an editor": lambda text: text.replace("\x1b", "^["),
    "from a pager": lambda text: text.replace("\x1b", "ESC"),
    "run twice": lambda text: text * 2,
}


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
@pytest.mark.parametrize("text", [TOPO, LSCPU, *TABLES], ids=["matrix", "summary", "-p", "-e"])
def test_pasted_output_gives_the_same_facts(text, paste, tmp_path):
    assert imported(tmp_path, SMI + paste(text)) == imported(tmp_path, SMI, text) != imported(tmp_path, SMI)
    assert warnings_of(tmp_path, SMI + paste(text)) == ""


def test_a_whole_file_may_be_quoted_in_a_mail(tmp_path):
    assert imported(tmp_path, prefixed("> ", ALL)) == imported(tmp_path, ALL)


@pytest.mark.parametrize("garble", [lambda text: prefixed("gpu01: ", text), repr], ids=["pdsh", "one string"])
@pytest.mark.parametrize(("text", "name"), [(TOPO, "nvidia-smi topo -m"), (LSCPU, "lscpu")], ids=["matrix", "summary"])
def test_output_that_cannot_be_read_is_never_passed_over(text, name, garble, tmp_path):
    said = f"cannot read this output of {name}, since"
    assert said in refusal(tmp_path, SMI, garble(text))
    assert said in warnings_of(tmp_path, SMI + garble(text))


@pytest.mark.parametrize("table", TABLES, ids=["-p", "-e"])
def test_a_table_with_rows_left_out_is_refused(table, tmp_path):
    lines = table.split("\n")
    shortened = "\n".join([*lines[:4], "...", *lines[-3:]])
    assert refusal(tmp_path, SMI, shortened).startswith("capture1:5: '...' interrupts the table of lscpu")


def test_the_columns_of_lscpu_may_stand_in_any_order(tmp_path):
    table = "# Socket,Core,CPU\n0,0,0\n1,1,1\n0,0,2\n1,1,3\n"
    assert cores_of(imported(tmp_path, SMI, table)) == [[[0, 2]], [[1, 3]]]


def test_lstopo_wins_where_it_tells_more(tmp_path):
    alone, joined = (imported(tmp_path, SMI, lstopo_xml(MACHINE), *more) for more in ([], [TOPO, LSCPU]))
    assert (joined.cpu, joined.gpus) == (alone.cpu, alone.gpus)


def cores_of(facts):
    return [[sorted(cpu_set(core)) for core in package.cores] for package in facts.cpu.packages]


@pytest.mark.parametrize("numbering", ["blocks", "round_robin", "adjacent"])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("sockets", "numa_per_socket"), [(1, 1), (1, 4), (2, 1), (2, 2)])
def test_lscpu_gives_the_true_cores_or_asks_for_its_table(sockets, numa_per_socket, threads, numbering, tmp_path):
    cpus = Cpus(sockets, numa_per_socket, 4, threads, numbering)
    truth = [sorted(core.cpus for core in cpus.cores() if core.socket == socket) for socket in range(sockets)]
    hides_cores = threads > 1 and (numbering == "adjacent" or cpus.numa_count == 1)
    hides_sockets = numbering == "round_robin" and (sockets, numa_per_socket) == (2, 2)
    if hides_cores or hides_sockets:
        assert imported(tmp_path, SMI, lscpu(cpus)).cpu is None
        assert "add the output of lscpu -p" in warnings_of(tmp_path, SMI, lscpu(cpus))
    else:
        assert cores_of(imported(tmp_path, SMI, lscpu(cpus))) == truth
    assert cores_of(imported(tmp_path, SMI, lscpu(cpus) + lscpu_table(cpus, "-p"))) == truth


@pytest.mark.parametrize("option", ["-p", "-e"])
def test_a_table_of_lscpu_gives_what_lstopo_gives(option, tmp_path):
    machine = Machine("n1", Cpus(l3_per_numa=2, offline=frozenset({3, 9})), MACHINE.gpus)
    assert imported(tmp_path, SMI, lscpu_table(machine.cpus, option)).cpu == imported(tmp_path, lstopo_xml(machine)).cpu


def test_what_the_matrix_leaves_open_stays_unknown(tmp_path):
    without_nvlinks = TOPO.replace("NV4", "SYS")
    assert imported(tmp_path, SMI, without_nvlinks).gpus[0].links == ()
    assert imported(tmp_path, SMI, re.sub(".*NV#.*", "", without_nvlinks)).gpus[0].links is None
    assert imported(tmp_path, SMI, TOPO.replace("8-15", "")).gpus[1].local_cpus is None
    assert imported(tmp_path, SMI, TOPO.partition("Legend")[0]).network is None
    assert imported(tmp_path, SMI, TOPO.replace("8-15", "8,9"), LSCPU).gpus[1].local_cpus == "8-15"
    assert "skipped the matrix" in warnings_of(tmp_path, smi_text(MACHINE, slice(1)), TOPO)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([TOPO + LSCPU], "capture0:1: no capture tells the GPUs' PCI addresses"),
        ([SMI, TOPO.partition("GPU1\tNV4")[0]], "capture1:1: truncated: the matrix lacks the whole row of GPU1"),
        ([SMI, TOPO.replace("NV4", "NV2", 1)], "capture1:3: GPU1 has NV4 to GPU0, and that has NV2 to it"),
        ([SMI, TOPO.replace("NODE", "NEAR", 1)], "capture1:3: 'NEAR' is not a connection"),
        ([SMI, TOPO.replace("8-15", "8-")], "capture1:3: '8-' is not a CPU list"),
        ([SMI, TOPO.replace("8-15", "8-31"), LSCPU], "capture1:3: the CPUs 8-31 of GPU 0000:ca:00.0 do not fit"),
        ([SMI, TOPO.replace("NV4", "NV2"), lstopo_xml(MACHINE)], "capture1:2: the links of GPU 0000:17:00.0 are not"),
        ([smi_text(Machine("n1", Cpus(), MACHINE.gpus[:1])), TOPO], "capture1:1: the matrix has 2 GPUs, and the other"),
        ([lstopo_xml(MACHINE), lscpu(Cpus())], "capture1:1: the CPUs are not as in the other captures"),
    ],
)
def test_bad_or_foreign_output_is_refused(texts, message, tmp_path):
    assert refusal(tmp_path, *texts).startswith(message)


@pytest.mark.parametrize(
    ("text", "name", "instead"),
    [
        ("| NVIDIA-SMI 550.90.07    Driver Version: 550.90.07 |", "nvidia-smi without options", "nvidia-smi -q"),
        ("index, name, memory.total [MiB]", "nvidia-smi --query-gpu", "nvidia-smi -q"),
        ("\tGPU0\tGPU1\n GPU0\tX\tOK", "nvidia-smi topo -p2p", "nvidia-smi topo -m"),
        ("GPU 0: NVIDIA A40 (UUID: GPU-11)", "nvidia-smi -L", "nvidia-smi -q"),
        ("17:00.0 3D controller: NVIDIA Corporation", "lspci", "lstopo --whole-system --of xml"),
        ("available: 2 nodes (0-1)", "numactl --hardware", "lscpu -p"),
        ("Architektur:   x86_64", "lscpu in another language", "lscpu -p"),
    ],
)
def test_known_output_gets_the_command_to_run_in_its_place(text, name, instead, tmp_path):
    assert re.fullmatch(rf"capture0:\d: the output of {name} .* save that of {instead}", refusal(tmp_path, text))
    assert warnings_of(tmp_path, f"{ALL}{text}").endswith(f"output of {name}; in its place, import reads {instead}")


def test_a_skipped_command_is_named_by_its_prompt(tmp_path):
    log = f"$ free -h\nMem: 1Ti\n[root@n1 ~]# nvidia-smi -q\n{SMI}\nme@n1:~$ uptime\n up 3 days\n$ lscpu\n{LSCPU}"
    assert warnings_of(tmp_path, log) == "capture0:1: skipped the output of `free -h`, `uptime`"


def test_a_gzipped_bug_report(tmp_path, monkeypatch):
    parts = [b"Start of NVIDIA bug report log file.\n\xff\xfe\x00 firmware\n", ALL.encode(), b"____\n$ dmesg\n"]
    report = tmp_path / "nvidia-bug-report.log.gz"
    report.write_bytes(b"".join(map(gzip.compress, parts)))
    facts, (warning,) = import_captures("n1", [report])
    assert facts == imported(tmp_path, ALL) and "skipped all of this bug report but" in warning
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", len(ALL))
    with pytest.raises(GresgenError, match="unpacks to more than the limit"):
        import_captures("n1", [report])
    report.write_bytes(report.read_bytes()[:200])
    with pytest.raises(GresgenError, match="damaged or truncated gzip"):
        import_captures("n1", [report])


def test_the_limit_on_lines_holds(tmp_path):
    assert refusal(tmp_path, "\n" * files.MAX_LINES + "x") == "capture0: longer than the limit of 1,000,000 lines"


@settings(max_examples=200)
@given(strategies.data())
def test_damage_gives_facts_or_one_line_with_the_file(tmp_path, data):
    pieces = re.split(
        r"([\n\t,]|: )", TOPO + LSCPU + data.draw(strategies.sampled_from(["", lscpu_table(MACHINE.cpus, "-p")]))
    )
    junk = strategies.sampled_from(["", "0", "9" * 30, "N/A", "²", "٣", "\0", "X", "NV1", "GPU1", "-", "3-1"])
    for _ in range(data.draw(strategies.integers(1, 3))):
        pieces[data.draw(strategies.integers(0, len(pieces) - 1))] = data.draw(junk | strategies.sampled_from(pieces))
    try:
        assert len(nic_names(imported(tmp_path, SMI, "".join(pieces)))) == 2
    except GresgenError as error:
        assert str(error).startswith(f"{tmp_path}/capture") and str(error).isprintable()


def with_smi(path, folder):
    """Import a real matrix, and its lscpu if there is one, beside a made-up nvidia-smi -q. Also gives its rows."""
    rows = [line.lstrip("# ").split() for line in path.read_text().splitlines() if re.match(r"[# ]*GPU\d.* X\s", line)]
    machine = Machine("n1", Cpus(), [Gpu(at(index + 1), index) for index in range(len(rows))])
    beside = CORPUS.glob(f"topo-matrix/{path.name.replace('.topo.', '.*.')}")
    return import_captures("n1", [*saved(folder, smi_text(machine)), *beside])[0], rows


@needs_corpus
@pytest.mark.parametrize("path", sorted(CORPUS.glob("topo-matrix/*.topo.txt")), ids=lambda path: path.name)
def test_real_matrices_give_their_links_and_cpus(path, tmp_path):
    facts, rows = with_smi(path, tmp_path)
    for gpu, row in zip(normalize([facts]).nodes["n1"].hardware.gpus, rows, strict=True):
        lanes = [-1 if cell == "X" else int(cell[2:]) if "NV" in cell else 0 for cell in row[1 : len(rows) + 1]]
        assert [direct or gpu.switch_lanes for direct in gpu.links] == lanes
        assert bool(gpu.switch_lanes) == bool(re.search("NV1[28]", " ".join(row)))
        assert gpu.cpus == next(cell for cell in row if cell[0].isdigit())
    if (beside := path.with_name(path.name.replace(".topo.", ".lscpu."))).exists():
        summary = beside.read_text()
        counts = [int(re.search(rf"{key}: +(\d+)", summary)[1]) for key in (r"Socket\(s\)", "per socket", "per core")]
        assert [len(cores_of(facts)), len(cores_of(facts)[0]), len(cores_of(facts)[0][0])] == counts
        assert [node.cpus for node in facts.cpu.numa_nodes] == re.findall(r"NUMA node\d+ CPU\(s\): +(\S+)", summary)


@needs_corpus
@pytest.mark.parametrize("name", ["dgx-a100-nps4", "gke-8gpu-nv18"])
def test_real_matrices_give_each_gpu_its_own_nic(name, tmp_path):
    facts, _ = with_smi(CORPUS / f"topo-matrix/{name}.topo.txt", tmp_path)
    assert nic_names(facts) == [f"mlx5_{index}" for index in range(8)]
