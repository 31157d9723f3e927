"""What the nodes need of pynvml."""

import ast
import re

import pynvml
import pytest

from gresgen import bundle
from gresgen.node.probe import nvml
from tests.support import REPOSITORY


@pytest.mark.parametrize(("state", "status", "is_up"), [(2, 0, True), (0, 0, False), (3, 0, False), (2, 3, False)])
def test_a_link_that_sleeps_is_up(state, status, is_up, monkeypatch):
    field = pynvml.c_nvmlFieldValue_t(nvmlReturn=status)
    field.value.uiVal = state
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNvLinkState", lambda *_: 0)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetFieldValues", lambda _, asked: [field] if asked == [(165, 7)] else [])
    assert nvml._lane_is_up(None, 7) == is_up


def test_the_bundled_part_has_the_grammar_of_python_3_6():
    statements = ast.parse(bundle.program("agent")).body
    (sources,) = (ast.literal_eval(each.value) for each in statements if isinstance(each, ast.Assign))
    assert ast.parse(sources["pynvml"], feature_version=(3, 6)).body


def test_the_collection_asks_for_the_packages_libraries():
    listed = re.search(r"(?ms)^dependencies = (\[.*?^\])", (REPOSITORY / "pyproject.toml").read_text())[1]
    wanted = [each for each in ast.literal_eval(listed) if not each.startswith("ansible-core")]
    assert re.findall(r"(?m)^\w.*", (REPOSITORY / "ansible/requirements.txt").read_text()) == wanted
