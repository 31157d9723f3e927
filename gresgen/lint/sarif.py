"""Findings as SARIF 2.1.0."""

import json
import os
from pathlib import Path
from urllib.parse import quote

from gresgen import __version__
from gresgen.lint.findings import Finding, Rule
from gresgen.lint.run import Result

MAX_RELATED = 100


def as_sarif(result: Result) -> str:
    rules = list(dict.fromkeys(finding.rule for finding in result.findings))
    driver = {"name": "gresgen", "version": __version__, "rules": list(map(_rule, rules))}
    results = [_result(finding, rules.index(finding.rule)) for finding in result.findings]
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }
    return json.dumps(log, indent=2)


def _rule(rule: Rule) -> dict[str, object]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.id.replace("-", " ")},
        "fullDescription": {"text": rule.reason},
        "help": {"text": rule.fix},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int) -> dict[str, object]:
    path = finding.path
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    first, *others = (
        {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}
        for line in finding.lines[:MAX_RELATED]
    )
    return {
        "ruleId": finding.rule.id,
        "ruleIndex": rule_index,
        "level": finding.rule.severity,
        # SARIF reads [text](target) as a link.
        "message": {"text": finding.explained.replace("](", "] (")},
        "locations": [first],
        "relatedLocations": others,
    }
