"""Bad facts or settings get exit 2 and one message that names file, field and cause. Nothing is written."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.settings.site import Site
from tests.support import REPOSITORY, gresgen, rendered

EXAMPLES = REPOSITORY / "examples"
GOOD = (EXAMPLES / "facts/lsf01.json").read_text()
BOMB = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def refusal(folder, *arguments):
    message = gresgen("render", *arguments, "-o", "out", status=2, cwd=folder).stderr
    assert message.count("\n") == 1 and not (folder / "out").exists()
    return message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slurm:\n  Sockets: numa\n", "s.yml:2: slurm.Sockets: unknown key; did you mean 'sockets'?"),
        ("\ntargets: slurm\n", "s.yml:2: targets: expected array, not 'slurm'"),
        ("overrides:\n- nodes: a\n  targets: [slurm, torqe]\n", "s.yml:3: overrides[0].targets[1]: 'torqe' is not one"),
        ("targets: [torqe]\n", "; did you mean 'torque'?"),
        ("targets: [Slurm]\n", "s.yml:1: targets[0]: 'Slurm' is not one of ['lsf', 'openpbs', 'slurm', 'torque']"),
        ("compute_mode: exclusive\n", "s.yml:1: compute_mode: 'exclusive' is not one of"),
        ("compute_mode: exclusive_thread\n", "no longer supports the thread-exclusive mode"),
        ("slurm: {version: 24}\n", "slurm.version: expected string, not 24"),
        ("slurm: {version: 20.02}\n", "slurm.version: the oldest Slurm that gresgen writes for is 20.11"),
        ('types: {"*": "a b"}\n', "s.yml:1: types.*: 'a b' is not a name of letters"),
        ('slurm: {node_parameters: {Weight: "1\\n"}}\n', "Weight: '1\\n' is not a value without spaces"),
        ("slurm: {node_parameters: {Sockets: 2}}\n", "Sockets: gresgen writes this from the facts"),
        ("overrides:\n- nodes: g[3-1]\n", "s.yml:2: overrides[0].nodes: the range 3-1 runs backwards"),
        ("overrides:\n- nodes: n[1-999999999]\n", "more than the limit of 1,000,000"),
        ("overrides:\n- nvlink: disabled\n", "s.yml:2: overrides[0]: 'nodes' is a required property"),
        ("nvlink: enabled\nnvlink: disabled\n", "s.yml:2: the key 'nvlink' is already set on line 1"),
        ("slurm:\n\tsockets: numa\n", "s.yml:2: YAML allows no tab here"),
        ("slurm:\n  sockets:\xa0numa\n  cores: false\n", "s.yml:2: this line has a no-break space"),
        ("```yaml\nslurm:\n```\n", "at '```yaml'"),
        ("- slurm\n", "s.yml:1: expected object"),
        pytest.param("[" * 100, "nested deeper than the limit of 20", id="deep"),
        pytest.param("[" * 100_000, "nest", id="very-deep"),
        pytest.param(BOMB, "expands past the limit", id="aliases"),
        pytest.param("#" * (5 << 20), "larger than the limit of 4 MiB", id="large"),
    ],
)
def test_bad_settings(text, message, tmp_path):
    (tmp_path / "s.yml").write_text(text)
    assert message in refusal(tmp_path, EXAMPLES / "facts", "-c", "s.yml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 3', '"format": 4, "new": 0', "lsf01.json: format: 4 is newer than format 3"),
        ('"minor": 1', '"minr": 1', "lsf01.json: gpus[1].minr: unknown key; did you mean 'minor'?"),
        ('"minor": 1', '"minor": "1"', "lsf01.json: gpus[1].minor: expected integer, not '1'"),
        ('"minor": 1', '"minor": 0', "lsf01.json: gpus[1].minor: two GPUs with the minor 0"),
        ('"lsf01"', '"a b"', "lsf01.json: node: 'a b' is not a host name"),
        ('"lsf01"', '"lsf01\\n"', "is not a host name"),
        ('"lsf01"', '"DEFAULT"', "is not a host name"),
        ('"lsf01"', '"lsf02"', "belong in a file named lsf02.json"),
        ("0000:03:00.0", "00000000:02:00.0", "lsf01.json: gpus[1].pci: two GPUs at the address 0000:02:00.0"),
        ('"1,37"', '"0,37"', "cpu.packages[0].cores[1]: CPU 0 is listed twice"),
        ("0-17,36-53", "0-999999999", "with CPUs up to 32767"),
        ('"node"', "node", "lsf01.json:3: not JSON"),
        pytest.param(GOOD, "[" * 100_000, "nested deeper", id="deep"),
    ],
)
def test_bad_facts(old, new, message, tmp_path):
    shutil.copytree(EXAMPLES / "facts", tmp_path / "facts")
    (tmp_path / "facts/lsf01.json").write_text(GOOD.replace(old, new))
    assert message in refusal(tmp_path, "facts")


def test_a_facts_file_in_capitals_is_not_passed_over(tmp_path):
    shutil.copytree(EXAMPLES / "facts", tmp_path / "facts")
    (tmp_path / "facts/lsf01.json").rename(tmp_path / "facts/lsf01.JSON")
    assert "belong in a file named lsf01.json" in refusal(tmp_path, "facts")


def test_a_folder_without_facts_is_not_an_empty_fleet(tmp_path):
    assert "holds no facts" in refusal(tmp_path, ".")


def test_files_as_users_save_them_give_the_clean_result(tmp_path):
    def saved(text):
        return "\ufeff" + text.replace("\n", " \r\n\r\n")

    (tmp_path / "facts").mkdir()
    for path in (EXAMPLES / "facts").iterdir():
        (tmp_path / "facts" / path.name).write_text(saved(path.read_text().replace("  ", "\t").replace(":c1:", ":C1:")))
    (tmp_path / "s.yml").write_text(saved((EXAMPLES / "gresgen.yml").read_text().replace('"24.11"', "24.11")))
    gresgen("render", EXAMPLES / "facts", "-c", EXAMPLES / "gresgen.yml", "-o", tmp_path / "out")
    gresgen("render", tmp_path / "facts", "-c", tmp_path / "s.yml", "-o", tmp_path / "out", "--check")


def test_an_unquoted_version_keeps_its_last_zero(tmp_path):
    (tmp_path / "s.yml").write_text("slurm:\n  version: 23.10\n")
    assert Site.read(tmp_path / "s.yml").settings.slurm.version == "23.10"


def paths_in(data, path=()):
    children = data.items() if isinstance(data, dict) else enumerate(data[:2]) if isinstance(data, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths_in(child, (*path, key))]]


@given(
    st.sampled_from(paths_in(json.loads(GOOD))),
    st.one_of(st.none(), st.integers(-1, 300), st.text("0-,9:.a\n", max_size=6), st.just([]), st.just({})),
)
def test_any_one_changed_field_renders_or_is_refused(path, value):
    data = parent = json.loads(GOOD)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    try:
        files = rendered([codec.decode(json.dumps(data), "lsf01.json")], {"targets": ["slurm", "torque", "lsf"]})
    except GresgenError as error:
        assert "\n" not in str(error)
    else:
        assert all(line.startswith(("#", "NodeName=")) for line in files["slurm/gres.conf"].split("\n") if line)
