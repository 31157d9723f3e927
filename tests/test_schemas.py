"""schemas/ is made from the types. `make expected` writes it anew."""

import json

import jsonschema
import pytest

from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.plan.state.slurm_data import SlurmData
from gresgen.settings.schema import Settings
from gresgen.targets.table import SCHEDULERS
from gresgen.util.validation import schema_of
from gresgen.verify.report import VerifyReport
from tests.sim import catalog
from tests.support import REPOSITORY, assert_expected, facts_of

SCHEMAS = REPOSITORY / "schemas"


def settings_schema():
    """The type leaves the names of targets open, so they come from the table."""
    schema = schema_of(Settings)
    for section in ("Settings", "Override"):
        schema["$defs"][section]["properties"]["targets"]["items"] = {"enum": sorted(SCHEDULERS)}
    return schema


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("facts", schema_of(Facts)),
        ("settings", settings_schema()),
        ("slurm", schema_of(SlurmData)),
        ("verify", schema_of(VerifyReport)),
    ],
)
def test_the_published_schema_is_that_of_the_type(name, schema):
    assert_expected(SCHEMAS / f"{name}.schema.json", json.dumps(schema, indent=2) + "\n")


@pytest.mark.parametrize("machine", [catalog.reversed_minors, catalog.partly_mig, catalog.amd_four, catalog.no_gpus])
def test_collected_facts_pass_the_published_schema(machine):
    validator = jsonschema.Draft202012Validator(json.loads((SCHEMAS / "facts.schema.json").read_text()))
    facts = json.loads(codec.encode(facts_of(machine())))
    assert validator.is_valid(facts)
    assert not validator.is_valid(facts | {"node": "a b"})
