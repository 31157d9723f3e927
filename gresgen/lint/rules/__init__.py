"""The rules, a module for each subject. The manual's list is made from them, and a check's name is its rule's id."""

import functools
import importlib
from typing import Any

from gresgen.lint.findings import Rule, RuleSet

MODULES = (
    *("reading", "cluster", "lines", "counts", "affinity", "links", "binding", "hardware", "models", "topology"),
    *("switches", "torque", "lsf", "modprobe", "settings"),
)


def rule_sets() -> list[RuleSet[Any]]:
    return [importlib.import_module(f"{__name__}.{name}").RULES for name in MODULES]


@functools.cache
def all_rules() -> dict[str, Rule]:
    return {id: rule for rule_set in rule_sets() for id, rule in rule_set.by_id.items()}
