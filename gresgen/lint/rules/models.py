"""Rules that compare the nodes' GPU models with each other. They need facts."""

from collections import defaultdict

from gresgen.cluster.node import SlurmNodeView
from gresgen.formats.problems import clip
from gresgen.formats.sources import SourceLocation
from gresgen.lint.findings import Hits, RuleSet
from gresgen.normalize.names import short_type
from gresgen.util.hostlist import fold


class ModelsOfTypes:
    """For each Type, the nodes on which it names each set of models, and a line that gives it."""

    def __init__(self) -> None:
        self.nodes: defaultdict[str, defaultdict[frozenset[str], list[str]]] = defaultdict(lambda: defaultdict(list))
        self.places: dict[str, SourceLocation] = {}

    def add(self, names: list[str], node: SlurmNodeView) -> None:
        if not (hardware := node.hardware):
            return
        # Where all cards are alike, it does not matter which File is which.
        alike = hardware.gpus[0] if len({gpu.model for gpu in hardware.gpus}) == 1 else None
        models = defaultdict(set)
        for record in node.gpus:
            gpu = hardware.gpu_of(record) or alike
            if record.type and record.cores != 0 and gpu and not gpu.mig_mode and (model := short_type(gpu.model)):
                models[record.type].add(model)
                self.places.setdefault(record.type, record.place)
        for type, found in models.items():
            self.nodes[type][frozenset(found)] += names


RULES: RuleSet[ModelsOfTypes] = RuleSet("Types across nodes")


@RULES.warning(
    reason="A job that asks for the Type gets one model or the other, by the node that it lands on.",
    fix="Give each model a Type of its own. If one Type for both is meant, silence this rule.",
)
def type_names_several_models(types: ModelsOfTypes) -> Hits:
    for type, nodes in types.nodes.items():
        if len(nodes) > 1:
            cases = sorted(f"{' and '.join(sorted(models))} on {clip(fold(names))}" for models, names in nodes.items())
            yield types.places[type], f"Type={clip(type)} is {clip(', and '.join(cases), 400)}"
