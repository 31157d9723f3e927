"""Lint says that a daemon would exit on slurm.conf or cgroup.conf just when real Slurm does."""

import random
import re
from collections import Counter

import pytest

from gresgen.formats.slurm_keys import CGROUP_CONF, PARTITION_LINE, SLURM_CONF, keys_of, read_word
from gresgen.formats.slurm_values import KINDS, Flags
from tests.lint import mutations
from tests.lint.linting import lint
from tests.rig.slurm import cgroup_conf, version_of
from tests.rig.startup import startup_judge
from tests.sampling import layouts, seeds
from tests.support import RELEASES

MUTATIONS_PER_SEED = 25
# The table's values are tried in this many parts.
PARTS = 15
# What Slurm needs beside a word of a list.
BESIDE = {"select-parameters": "CR_Core,", "preempt-modes": "GANG,"}
# Words that also need other keys, or exclude the word beside them.
NOT_ALONE = {
    *("CR_Core", "CR_Core_Memory", "CR_CPU", "CR_CPU_Memory", "CR_Memory", "CR_Socket", "CR_Socket_Memory"),
    *("OFF", "CLUSTER", "ON", "WITHIN", "PRIORITY", "Contain", "RunInJob", "X11", "OOMKillStep", "SlurmdSpecOverride"),
}


class Bench:
    """One release's daemons and lint, side by side."""

    def __init__(self, refusal, version, folder):
        self.refusal, self.version, self.folder = refusal, version, folder
        self.counts, self.disagreements = Counter(), []

    def files(self, slurm_conf):
        return {"slurm.conf": slurm_conf, "cgroup.conf": cgroup_conf(self.version) + mutations.CGROUP}

    def fatal_findings(self, files):
        return [finding for finding in lint(self.folder, files, self.version) if finding.rule.effect == "fatal"]

    def slurm_refusal(self, files):
        refusal = self.refusal("slurmctld", files)
        return self.refusal("slurmd", files) if refusal is None else refusal

    def compare(self, files, what):
        findings = lint(self.folder, files, self.version)
        told = [finding.message for finding in findings if finding.rule.effect == "fatal"]
        real = self.slurm_refusal(files)
        if real is not None and not told and any(finding.rule.id == "may-be-refused" for finding in findings):
            self.counts["exits, and lint only warns"] += 1
            print("only a warning:", what)
        elif bool(told) != (real is not None):
            self.disagreements.append(f"{what}: lint says {told}, and Slurm says {real and real[-200:]!r}")
        else:
            self.counts["exits" if told else "starts"] += 1

    def mended(self, files):
        """Drop the lines that this release exits on, since they would hide every other mistake."""
        while faulty := {line for finding in self.fatal_findings(files) for line in finding.lines}:
            if 1 in faulty:
                # A line is missing, such as the last partition.
                return None
            lines = files["slurm.conf"].splitlines(keepends=True)
            files = self.files("".join(line for number, line in enumerate(lines, 1) if number not in faulty))
        return files


@pytest.fixture(scope="module", params=RELEASES)
def daemons(request):
    with startup_judge(request.param) as refusal:
        yield refusal, version_of(request.param)


@pytest.fixture
def bench(daemons, tmp_path):
    made = Bench(*daemons, tmp_path)
    yield made
    print(made.version, dict(made.counts), len(made.disagreements), "disagreements", *made.disagreements, sep="\n")


def test_whole_files(bench):
    for site, text in mutations.whole_files().items():
        bench.compare(bench.files(text), site)
    assert not bench.disagreements
    assert set(bench.counts) <= {"exits", "starts"}


@seeds(range(4), sample=1)
def test_mutations(bench, seed):
    texts = [text.replace("select/cons_res", "select/cons_tres") for text in mutations.whole_files().values()]
    mended = list(filter(None, (bench.mended(bench.files(text)) for text in texts)))
    for number in range(seed * MUTATIONS_PER_SEED, (seed + 1) * MUTATIONS_PER_SEED):
        seeded = random.Random(f"{bench.version} {number}")
        files, what = mutations.mutated(seeded.choice(mended), bench.version, seeded)
        bench.compare(files, f"{number}, {what}")
    assert not bench.disagreements
    assert set(bench.counts) == {"exits", "starts"}


def table_entries():
    """(section, key, value) for each key with a good and a bad value, and for each word of a list."""
    for section in (SLURM_CONF, CGROUP_CONF, PARTITION_LINE):
        for key in keys_of(section).values():
            name, kind = key.word.name, KINDS.get(key.kind)
            if kind:
                yield from ((section, name, value) for value in (mutations.good_value(key), "bogus"))
            if isinstance(kind, Flags):
                words = (word.name for word in map(read_word, kind.words.split()) if word.name not in NOT_ALONE)
                yield from ((section, name, BESIDE.get(key.kind, "") + word) for word in words)


@layouts("part", range(PARTS), sample=1)
def test_the_values_of_the_table(bench, part):
    plain = bench.files(mutations.fitted(mutations.OWN))
    for section, name, value in list(table_entries())[part::PARTS]:
        bench.compare(mutations.with_key(plain, section, name, value), f"{name}={value} in {section}")
    assert not bench.disagreements


@pytest.mark.parametrize("section", [SLURM_CONF, CGROUP_CONF, PARTITION_LINE])
def test_the_release_knows_the_keys_that_the_table_gives_it(bench, section):
    files = bench.files(mutations.fitted(mutations.OWN))
    has = {key for key in keys_of(section).values() if key.word.added <= bench.version < key.word.removed}
    known = files
    for key in sorted(has):
        if key.word.name.lower() not in (*mutations.SECTION_OF_LINE, "slurmctldhost"):
            known = mutations.with_key(known, section, key.word.name, mutations.good_value(key) or "1")
    # An unknown key at the end shows that Slurm read that far.
    errors = bench.refusal("slurmd", mutations.with_key(known, section, "Last", "1"))
    assert set(re.findall(r"unrecognized key: (\w+)", errors)) == {"Last"}
    lacks = sorted(set(keys_of(section).values()) - has)
    for key in lacks:
        added = mutations.with_key(files, section, key.word.name, mutations.good_value(key) or "1")
        assert bench.slurm_refusal(added) is not None, key.word.name
