"""The format of bind.conf, which tells gresgen-bind what neither gpu.map nor the kernel does."""

from typing import Dict, Set, Tuple

NAME = "gresgen-bind"
PROGRAM = f"/usr/local/bin/{NAME}"
PATH = "/etc/gresgen/bind.conf"


def parse(text: str) -> Tuple[Set[str], Dict[str, Dict[str, str]]]:
    """The addresses of the withheld cards, and for each card's address the place of each MIG instance by its UUID."""
    withheld = set()
    instances: Dict[str, Dict[str, str]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0] == "withheld":
            withheld.add(words[1])
        elif len(words) == 4 and words[0] == "mig":
            instances.setdefault(words[1], {})[words[3]] = words[2]
        elif words:
            raise ValueError(f"{PATH}:{number}: not a line that this {NAME} knows")
    return withheld, instances
