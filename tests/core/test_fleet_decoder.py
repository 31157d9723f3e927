"""The decoder that reuses equal nodes gives just what decoding each file in full gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.facts.fleet_decoder import FleetDecoder
from tests.support import REPOSITORY

TEXTS = [path.read_text() for path in sorted((REPOSITORY / "examples/facts").glob("*.json"))]
VALUES = st.sampled_from(["gpu02", "GPU-1f", "ALL", "", "a b", "a/b", "a.b", "-a", "a\\u0041", 'a"', "é", "a" * 257])


def outcome(decode, text):
    try:
        return decode(text, "file")
    except GresgenError as error:
        return str(error)


@given(st.sampled_from(TEXTS), VALUES, st.data())
def test_a_node_with_another_name_or_uuid_is_decoded_as_it_would_be_alone(text, value, data):
    decoder = FleetDecoder()
    facts = decoder.decode(text, "file")
    uuids = [each.uuid for gpu in facts.gpus for each in (gpu, *gpu.mig_devices) if each.uuid]
    changed = text.replace(f'"{data.draw(st.sampled_from([facts.node, *uuids]))}"', f'"{value}"')
    assert outcome(decoder.decode, changed) == outcome(codec.decode, changed)


@pytest.mark.parametrize("key", ["node", "uuid"])
def test_a_driver_parameter_is_not_taken_for_a_name_or_a_uuid(key):
    decoder = FleetDecoder()
    text = next(text for text in TEXTS if '"params": {' in text)
    for value in ("a", "b"):
        changed = text.replace('"params": {', f'"params": {{"{key}": "{value}",')
        assert decoder.decode(changed, "file") == codec.decode(changed, "file")


def test_equal_nodes_share_their_memory():
    decoder = FleetDecoder()
    first = decoder.decode(TEXTS[0], "file")
    second = decoder.decode(TEXTS[0].replace(f'"{first.node}"', '"other"'), "file")
    assert second.node == "other" and second.gpus[0].model is first.gpus[0].model
