"""A finding names the Type or the count that is behind it."""

from pathlib import Path

import pytest

from gresgen.drift.compare import compare
from gresgen.drift.offered import changed_gres
from gresgen.facts import codec
from gresgen.settings.site import Site

OLD = Path(__file__).with_name("mig-type-renamed").joinpath("old.json").read_text()


def test_a_mig_type_that_follows_from_the_instances_memory_is_named():
    old, new = ({"g1": codec.decode(text, "g1")} for text in (OLD, OLD.replace("40448", "39936")))
    (finding,) = compare(old, new, Site({"slurm": {"version": "23.02.5"}})).findings
    assert finding.details[0].text.startswith("Type nvidia_a100_3g.40gb -> nvidia_a100_3g.39gb (gpus[0].mig_devices")


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ({"gpu:a": "2", "shard": "32"}, {"gpu:a": "2", "shard": "30"}, "count of shard 32 -> 30"),
        ({"gpu": "2"}, {"gpu:a": "2"}, "Type none -> a"),
        ({"gpu:a": "2"}, {"gpu:a": "1", "gpu:b": "1"}, "count of gpu:a 2 -> 1, count of gpu:b 0 -> 1"),
        ({"gpu:a": "2"}, {}, "count of gpu:a 2 -> 0"),
    ],
)
def test_wording(before, after, text):
    assert changed_gres(before, after) == text
