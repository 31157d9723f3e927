"""Name the faults for which the baseline keeps a node's stored facts."""

from collections import defaultdict

from gresgen.drift.report import Kind
from gresgen.facts.baseline import Verdict
from gresgen.facts.schema import Facts

_KIND_BY_ENDING: dict[str, Kind] = {
    "links up": "link-lost",
    "lost its instances": "mig-lost",
    "library is not found": "facts-incomplete",
    "no longer known": "facts-incomplete",
}


def faults_of(verdict: Verdict, fresh: Facts) -> dict[Kind, str]:
    """One entry for each kind, so that a link with two ends, or a driver with eight GPUs, is one fault."""
    if not verdict.acceptable:
        broken = any(fault.kind.startswith("driver") for fault in fresh.faults)
        return {"driver-fault" if broken else "facts-incomplete": "; ".join(verdict.faults)}
    texts: defaultdict[Kind, list[str]] = defaultdict(list)
    for text in verdict.faults:
        kinds = (kind for ending, kind in _KIND_BY_ENDING.items() if text.endswith(ending))
        texts[next(kinds, "gpu-lost")].append(text)
    return {kind: "; ".join(each) for kind, each in texts.items()}
