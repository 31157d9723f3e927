"""Whether a node's Types fit its cards. Lint asks this of the files, and verify of the cards that jobs got."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from gresgen.formats.problems import clip

# A Type with one of these words promises that product, even on a node that has none of them.
_PRODUCT = re.compile(
    r"(?<![a-z0-9])(k[248]0|m[46]0|p40?|p100|v100|t4|a1[06]|a[34]0|a[18]00|l4|l[24]0|h20|h[128]00|b[23]00|mi[0-9]{2,3})"
    r"(?![0-9])"
)


def types_alternate(types: Sequence[str | None]) -> bool:
    """Whether a Type comes back after another, as in a, b, a. Slurm cannot keep such an order."""
    return len(list(itertools.groupby(types))) > len(set(types))


def wrong_types(cards: Sequence[tuple[str | None, str | None]]) -> dict[int, str]:
    """Given each card's Type and model, say by position why a card does not belong under its Type."""
    known = {position: (name, model) for position, (name, model) in enumerate(cards) if name and model}
    models_of: defaultdict[str, set[str]] = defaultdict(set)
    for name, model in known.values():
        models_of[name].add(model)
    all_models = {model for _, model in known.values()}
    wrong = {}
    for position, (name, model) in known.items():
        if _is_part_of(name, model):
            continue
        if any(_is_part_of(name, other) for other in all_models) or _names_other_product(name, model):
            wrong[position] = f"Type={clip(name)} stands for the {clip(model)}"
        elif len(models_of[name]) > 1 and sum(model in each for each in models_of.values()) > 1:
            wrong[position] = f"Type={clip(name)} covers {clip(' and '.join(sorted(models_of[name])))}"
    return wrong


def _is_part_of(name: str, model: str) -> bool:
    """Whether a Type with a model number is whole words of the model. a10 is no part of A100."""
    wanted, words = "".join(_words(name)), _words(model)
    runs = itertools.combinations(range(min(len(words), 32) + 1), 2)
    return any(map(str.isdigit, wanted)) and any("".join(words[first:end]) == wanted for first, end in runs)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+|[0-9]+", text.lower())


def _names_other_product(name: str, model: str) -> bool:
    promised, real = (set(_PRODUCT.findall(text.lower())) for text in (name, model))
    return bool(promised and real) and promised.isdisjoint(real)
