"""The readers: files as people save them, limits, and fuzzing."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gresgen.errors import GresgenError
from gresgen.formats.openers import MemoryOpener
from gresgen.formats.sources import MAX_BYTES, Source
from gresgen.lint import report, run
from gresgen.lint.context import Context
from gresgen.lint.discover import family_of, kind_by_name
from gresgen.lint.json_report import as_json
from gresgen.lint.rules import all_rules
from gresgen.lint.sarif import as_sarif
from gresgen.normalize.fleet import normalize
from tests.lint.cases import BASE, CASES, FIRST, LSF, LSF_CONF, NODES, OPTIONS, SECOND, SLURM, edit, pair
from tests.lint.linting import lint, random_facts, write
from tests.support import facts_of, gresgen

EVERY_FORMAT = BASE | NODES | LSF | LSF_CONF | OPTIONS
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "empty lines": lambda text: "\n\n" + text.replace("\n", "\n\n").replace("\\\n\n", "\\\n"),
    "no last line end": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_are_clean(save, tmp_path):
    assert lint(tmp_path, {name: save(text) for name, text in EVERY_FORMAT.items()}) == []


@pytest.mark.parametrize(
    "changes",
    [
        ("NodeName=n1 Name=gpu Type=a100", 'nodename = n1 NAME=gpu tYPE="a100"'),
        ("File=/dev/nvidia1 Cores=0-3 Links", "Files=/dev/nvidia1 \\ # the first\n  CPUs=[0-3] Link"),
        ("NodeName=n1 Sockets=2", "NodeName=default Sockets=2\nNodeName=n1"),
        ("Sockets=2", "CPUs=16"),
        ("Sockets=2", "Boards=2 SocketsPerBoard=1"),
        ("gpu:a100:2", "gpu:a100:1,gpu:a100:1(S:0-1)"),
    ],
)
def test_other_spellings_are_clean(changes, tmp_path):
    assert lint(tmp_path, edit(*changes)) == []


def test_a_comment_in_latin_1_and_a_binary_file_called_nodes_do_no_harm(tmp_path):
    (write(tmp_path, BASE) / "gres.conf").write_bytes(f"# J\u00fcrgen\n{FIRST}{SECOND}".encode("latin-1"))
    (tmp_path / "nodes").write_bytes(bytes(range(256)))
    assert lint(tmp_path, {}) == []


def test_a_node_line_joined_by_no_break_spaces_is_reported(tmp_path):
    (finding,) = lint(tmp_path, {"slurm.conf": SLURM.replace(" ", "\u00a0")})
    assert (finding.rule.id, finding.lines) == ("odd-character", (7,))


def test_utf_16_is_refused(tmp_path):
    (tmp_path / "gres.conf").write_text(FIRST, "utf-16")
    assert "save the file as UTF-8" in gresgen("lint", tmp_path, status=2).stderr


def test_a_finding_names_the_included_file_and_the_first_line_of_a_continuation(tmp_path):
    included = "\n" + FIRST + SECOND.replace("Cores=4-7", "\\\nCores=4-5")
    files = {
        "slurm.conf": SLURM.replace("=lab", "=Big"),
        "gres.conf": "Include /etc/slurm/%c/gpus\n",
        "big/gpus": included,
    }
    (finding,) = lint(tmp_path, files)
    assert (finding.path, finding.lines) == (str(tmp_path / "big/gpus"), (3,))


def doubling(levels):
    return {f"f{n}" if n else "gres.conf": f"Include f{n + 1}\n" * 2 for n in range(levels)} | {f"f{levels}": ""}


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"gres.conf": "NodeName=n[1-999999999] Name=gpu"}, "gres.conf:1: .* limit of 1,000,000 nodes"),
        ({"slurm.conf": "\nNodeName=a[1-9999]b[1-9999]"}, "slurm.conf:2: .* limit of 1,000,000 nodes"),
        ({"server_priv/nodes": "n[1-999999999] np=1"}, "nodes:1: .* limit of 1,000,000 nodes"),
        ({"gres.conf": "Name=gpu File=/dev/n[0-999999999]"}, "limit of 100,000 files"),
        ({"gres.conf": "Name=gpu File=/dev/n[0-9999]"}, "limit of 4,096 lines and files"),
        ({"gres.conf": f"NodeName={'n' * 5000}[1-60000] Name=gpu"}, "limit of 255 characters"),
        ({"gres.conf": "\n" * 1_000_001}, "limit of 1,000,000 lines"),
        ({"gres.conf": "Name=gpu Cores=" + "1," * 60_000}, "limit of 100,000 characters"),
        ({"gres.conf": "".join(f"Name=a Count={n}\n" for n in range(100_001))}, "limit of 100,000 lines that differ"),
        ({"gres.conf": "".join(f"Name=a Type=t{n}\n" for n in range(257))}, "limit of 256 types"),
        (doubling(40), "limit of 32"),
        (doubling(20), "limit of 2,000 included files"),
    ],
)
def test_what_is_too_large_is_refused_with_its_limit(files, limit, tmp_path):
    with pytest.raises(GresgenError, match=limit):
        lint(tmp_path, files)


def test_a_huge_file_is_refused(tmp_path):
    with open(tmp_path / "gres.conf", "wb") as file:
        file.truncate(100 * MAX_BYTES)
    assert "limit of 64 MiB" in gresgen("lint", tmp_path, status=2).stderr


def test_huge_counts_cost_nothing(tmp_path):
    files = edit(
        "a100:2", "a100:1000P", "Sockets=2", "Sockets=65535", "Socket=4", "Socket=65535", "0-3", "0-99999999999"
    )
    assert "count-too-low" in {
        finding.rule.id
        for finding in lint(
            tmp_path, files | {"gres.conf": "AutoDetect=nvml\n" + files["gres.conf"]}, facts=[facts_of(pair())]
        )
    }


PIECES = [
    *' \t\n\r=,:-[]()"\\#@/0179\0\ufeff\u00b2\u0663',
    *("9" * 5000, "\\\n", "-1", '""', "Include ", "DEFAULT", "n1", "gpu", "mps", "shard", "Begin ", "End "),
    *(" Name=", " Type=", " Count=", " File=", " MultipleFiles=", " Cores=", " Links=", " Flags=", " AutoDetect="),
    *("\nAutoDetect=nvml\n", "\nName=mps Count=4\n", "\nNodeName=n1 ", " Gres=", " State=CLOUD", " gpus="),
]
EDITS = st.tuples(
    st.integers(0, 3), st.integers(0, 400), st.integers(0, 8), st.sampled_from(PIECES) | st.text(max_size=3)
)


@settings(max_examples=1500)
@given(
    st.sampled_from(list(CASES.values())),
    st.lists(EDITS, max_size=5),
    st.sampled_from(["20.02", "20.11", "22.05", "24.11", None]),
    st.sampled_from([None, 0, 1, 2]),
    st.sampled_from([(), [rule.id for rule in all_rules().values() if rule.effect == "fatal"]]),
)
def test_no_damage_to_a_file_gives_a_traceback(case, edits, version, machine, ignored):
    files = dict(case.tripping())
    for which, position, length, piece in edits:
        name = sorted(files)[which % len(files)]
        start = position % (len(files[name]) + 1)
        files[name] = files[name][:start] + piece + files[name][start + length :]
    sources = [(kind, Source(name, text)) for name, text in files.items() if (kind := kind_by_name(name))]
    context = Context(None if machine is None else normalize([random_facts(machine)]), None, version, ignored)
    context.opener = MemoryOpener({})
    with contextlib.suppress(GresgenError):
        run.FAMILIES[family_of(sources[0][0])](sources, context)
    result = run.Result(context.findings.listed(), list(files), version, False)
    assert all(line.isprintable() for line in report.as_github(result))
    assert all(1 <= line <= files[each.path].count("\n") + 1 for each in result.findings for line in each.lines)
    assert as_json(result) and as_sarif(result)


@pytest.mark.parametrize(
    "line",
    [
        "AccountingStoragePass {0}",
        "AccountingStoragePass: {0}",
        "AccountingStoragePass=first {0}",
        'AccountingStoragePass="first {0}',
        "JobCompPass=\n{0}",
        "DefaultStoragePass={0}",
        "AccountingStoragePas={0}",
        "AccountingStoragePass={0}\nAccountingStoragePass=other {0}",
    ],
)
def test_no_finding_quotes_a_password(line, tmp_path):
    findings = lint(tmp_path, {"slurm.conf": f"ClusterName=c\nSlurmctldHost=h\n{line.format('hunter2')}\n"}, "24.11")
    assert any(finding.lines[0] >= 3 for finding in findings)
    assert [finding.message for finding in findings if "hunter2" in finding.message] == []
