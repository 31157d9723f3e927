"""schemas/ is made from the types. `make expected` writes it anew."""

import json

import jsonschema
import pytest

from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.settings.schema import Settings
from gresgen.util.validation import schema_of
from tests.sim import catalog
from tests.support import REPOSITORY, assert_expected, facts_of

SCHEMAS = REPOSITORY / "schemas"


@pytest.mark.parametrize(("name", "model"), [("facts", Facts), ("settings", Settings)])
def test_the_published_schema_is_that_of_the_type(name, model):
    assert_expected(SCHEMAS / f"{name}.schema.json", json.dumps(schema_of(model), indent=2) + "\n")


@pytest.mark.parametrize("machine", [catalog.reversed_minors, catalog.partly_mig, catalog.amd_four, catalog.no_gpus])
def test_collected_facts_pass_the_published_schema(machine):
    validator = jsonschema.Draft202012Validator(json.loads((SCHEMAS / "facts.schema.json").read_text()))
    facts = json.loads(codec.encode(facts_of(machine())))
    assert validator.is_valid(facts)
    assert not validator.is_valid(facts | {"node": "a b"})
