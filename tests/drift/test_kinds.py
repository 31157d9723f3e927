"""Each kind of change, through the real collect and diff."""

import functools
import json

import jsonschema
import pytest

from gresgen.drift.report import DriftReport
from gresgen.util.validation import schema_of
from tests.drift.changes import CHANGES
from tests.support import REPOSITORY, assert_expected, collect, gresgen

FAULTY = {"gpu-lost", "gpu-lost-unknown-error", "driver-mismatch", "confined"}
VALIDATOR = jsonschema.Draft202012Validator(schema_of(DriftReport))


@functools.cache
def collected(make, status=0):
    return collect(make(), status=status).stdout


def test_the_published_schema_is_that_of_the_type():
    assert_expected(REPOSITORY / "schemas/drift.schema.json", json.dumps(schema_of(DriftReport), indent=2) + "\n")


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.name)
def test_a_change_is_one_finding_with_the_right_action(change, tmp_path):
    (tmp_path / "old.json").write_text(collected(change.before))
    (tmp_path / "new.json").write_text(collected(change.after, int(change.name in FAULTY)))
    done = gresgen("diff", "old.json", "new.json", "--format", "json", status=int(change.matters), cwd=tmp_path)
    report = json.loads(done.stdout)
    VALIDATOR.validate(report)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["action"], finding["matters"]) == change[3:]
    assert bool(finding["files"]) == (change.action == "drain") or change.action == "render"
