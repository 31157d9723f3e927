"""Whether a Type stands for a model. Every part that compares the two asks this module."""

import functools
import itertools
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

# A Type with one of these words promises that product, even on a node that has none of them. mi200 is a family.
_PRODUCT = re.compile(
    r"(?<![a-z0-9])(k[248]0|m[46]0|p40?|p100|v100|t4|a1[06]|a[34]0|a[18]00|l4|l[24]0|h20|h[128]00|b[23]00"
    r"|mi(?!200)[0-9]{2,3})(?![0-9])|[gr]tx[ _-]?(?:pro[ _-]?)?a?([0-9]{4})"
)
_SIZE = re.compile(r"([0-9]+)gb")
_MIG_SLICES = re.compile(r"([0-9]+)g\.[0-9]+gb")


class TypedJob(NamedTuple):
    """A job that asked for a Type, the model of the card that Slurm meant, and the model that it runs on."""

    type: Optional[str]
    meant: Optional[str]
    got: Optional[str]


def types_alternate(types: Sequence[Optional[str]]) -> bool:
    """Whether a Type comes back after another, as in a, b, a. Slurm cannot keep such an order."""
    return len(list(itertools.groupby(types))) > len(set(types))


@functools.lru_cache(maxsize=1 << 10)
def names_model(type_name: str, model: str) -> bool:
    """Whether a Type has a model number and is whole words of the model. a100 and rtx2080 can be; a10 is no A100."""
    wanted, words = "".join(_words(type_name)), _words(model)
    runs = itertools.combinations(range(min(len(words), 32) + 1), 2)
    return any(map(str.isdigit, wanted)) and any("".join(words[first:end]) == wanted for first, end in runs)


def names_other_profile(type_name: Optional[str], profile: Optional[str]) -> Optional[bool]:
    """Whether a Type such as a100_3g.20gb has other slices than a MIG profile; None if the profile is unknown."""
    # Releases differ in how they round the memory.
    asked, real = (_MIG_SLICES.search(text or "") for text in (type_name, profile))
    if asked and not real:
        return None
    return bool(asked and real and asked.group(1) != real.group(1))


def wrong_types(cards: Sequence[Tuple[Optional[str], Optional[str]]]) -> Dict[int, str]:
    """Given each card's Type and model, say by position why a card does not belong under its Type."""
    known = {position: (name, model) for position, (name, model) in enumerate(cards) if name and model}
    models_of: Dict[str, Set[str]] = {}
    for name, model in known.values():
        models_of.setdefault(name, set()).add(model)
    all_models = {model for _, model in known.values()}
    wrong = {}
    for position, (name, model) in known.items():
        if names_model(name, model):
            continue
        if any(names_model(name, other) for other in all_models) or _names_other_product(name, model):
            wrong[position] = f"Type={name} stands for the {model}"
        elif len(models_of[name]) > 1 and sum(model in each for each in models_of.values()) > 1:
            wrong[position] = f"Type={name} covers {' and '.join(sorted(models_of[name]))}"
    return wrong


def jobs_on_other_models(jobs: Sequence[TypedJob]) -> Set[int]:
    """The positions of the jobs that run on a model which their Type does not stand for.

    A site may name its Types freely. So a Type also stands for each model that is rightly listed under it.
    """
    wrong = wrong_types([(job.type, job.meant) for job in jobs])
    covered = {(job.type, job.meant) for position, job in enumerate(jobs) if position not in wrong}
    return {
        position
        for position, (name, meant, got) in enumerate(jobs)
        if name and meant and got and (name, got) not in covered and not names_model(name, got)
    }


def _words(text: str) -> List[str]:
    return re.findall(r"[a-z]+|[0-9]+", text.lower())


def _names_other_product(name: str, model: str) -> bool:
    """Whether both name a product and not the same one, or the same one with another memory size."""
    promised, real = (set(_PRODUCT.findall(text.lower())) for text in (name, model))
    if not (promised and real):
        return False
    promised_size, real_size = (set(_SIZE.findall(text.lower())) for text in (name, model))
    return promised.isdisjoint(real) or (bool(promised_size and real_size) and promised_size != real_size)
