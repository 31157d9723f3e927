"""Which seeds and layouts a run tries. The sample rotates with the commit, and `--cases` chooses another.

Mark only a parameter whose values are more of the same. A value that tests a behaviour of its own belongs in
`pytest.mark.parametrize`, or in `always`. Every value of a pool must be known to pass, which
`--cases=all` checks.
"""

import argparse
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import gresgen

HELP = (
    "the seeds and layouts to try: 'sample' (that of this commit, the default), 'sample:NAME' (that of another run),"
    " 'all' (every pool whole), or seeds such as '17' or '0-299', which need not be in a pool"
)


@dataclass(frozen=True)
class Pool:
    """The values of one argument of a test. A sample has `sample_size` of the `values`, and all of `always`."""

    argument: str
    values: tuple
    sample_size: int
    always: tuple

    def __post_init__(self):
        if not 1 <= self.sample_size <= len(self.values):
            raise ValueError(f"a sample needs from 1 to {len(self.values)} cases, and not {self.sample_size}")


def seeds(pool, *, sample, always=()):
    """Mark a test that takes a `seed`, and that any other number would suit too."""
    return layouts("seed", pool, sample=sample, always=always)


def layouts(argument, pool, *, sample, always=()):
    """Mark a test whose `argument` takes each value of a closed list."""
    rotating = tuple(value for value in pool if value not in always)
    return pytest.mark.sampled(Pool(argument, rotating, sample, tuple(always)))


@dataclass(frozen=True)
class Cases:
    """The value of `--cases`. Without a sample's name, pools are tried whole."""

    text: str
    sample_name: str | None = None
    seeds: range | None = None

    def of(self, pool, test_name):
        """Return the values that this test runs with."""
        if self.seeds and pool.argument == "seed":
            return list(self.seeds)
        if self.sample_name is None:
            return [*pool.always, *pool.values]
        drawn = random.Random(f"{self.sample_name} {test_name}").sample(range(len(pool.values)), pool.sample_size)
        return [*pool.always, *(pool.values[index] for index in sorted(drawn))]


def parse_cases(text):
    if text == "sample":
        return parse_cases(f"sample:{revision(Path(__file__).parent)}")
    if text == "all":
        return Cases(text)
    if named := re.fullmatch(r"sample:(\S+)", text):
        return Cases(text, sample_name=named[1])
    if numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", text):
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if first <= last:
            return Cases(text, seeds=range(first, last + 1))
    raise argparse.ArgumentTypeError(f"{text!r} does not name {HELP}")


def revision(folder):
    """Return the commit that is checked out, or gresgen's version where git cannot tell."""
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return gresgen.__version__
    return done.stdout[:10]
