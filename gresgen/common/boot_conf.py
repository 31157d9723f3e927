"""The format of boot.conf, which the boot target writes, and the names that the boot program shares with it."""

from typing import Dict, List, Set

from gresgen.common.mig import WHOLE, MigLayout, layout_of

PATH = "/etc/gresgen/boot.conf"
PROGRAM = "/usr/local/sbin/gresgen-boot"
BOOT_UNIT, RECHECK_UNIT = "gresgen-boot.service", "gresgen-recheck.service"
SLURMD_UNIT = "slurmd.service"

# The words of each kind of line. A gres line is followed by a line of gres.conf, of any length.
WORDS = {
    **dict.fromkeys(("relies_on", "modes", "withheld"), 2),
    **dict.fromkeys(("mig", "mig_layout", "compute_mode", "persistence_mode", "links", "slurm", "type"), 3),
}


class BootConf:
    """GPUs are named by their addresses in the map."""

    def __init__(self, text: str) -> None:
        self.relies_on: Set[str] = set()
        self.mig: Dict[str, Set[str]] = {}
        self.mig_layouts: Dict[str, MigLayout] = {}
        self.compute_modes: Dict[str, str] = {}
        self.persistence_modes: Dict[str, bool] = {}
        self.modes_once = False
        # How many of its links to GPUs and switches were up.
        self.links: Dict[str, int] = {}
        # How the node's Slurm counts, and the lines of gres.conf that were written for it. Empty without Slurm.
        self.slurm: Dict[str, str] = {}
        self.gres_lines: List[str] = []
        # What the settings say of each GPU, for Slurm.
        self.types: Dict[str, str] = {}
        self.withheld: Set[str] = set()
        for number, line in enumerate(text.splitlines(), 1):
            words = line.partition("#")[0].split()
            if words[:1] == ["gres"]:
                self.gres_lines.append(" ".join(words[1:]))
            elif words and (len(words) != WORDS.get(words[0]) or (words[0] == "links" and not words[2].isdecimal())):
                raise ValueError(f"{PATH}:{number}: not a line that this gresgen-boot knows")
            elif words:
                self._add(*words)

    def _add(self, key: str, subject: str, value: str = "") -> None:
        if key == "relies_on":
            self.relies_on.add(subject)
        elif key == "mig":
            self.mig.setdefault(subject, set()).add(value)
        elif key == "mig_layout":
            self.mig_layouts[subject] = () if value == WHOLE else layout_of(value.split(","))
        elif key == "compute_mode":
            self.compute_modes[subject] = value
        elif key == "persistence_mode":
            self.persistence_modes[subject] = value == "on"
        elif key == "links":
            self.links[subject] = int(value)
        elif key == "slurm":
            self.slurm[subject] = value
        elif key == "type":
            self.types[subject] = value
        elif key == "withheld":
            self.withheld.add(subject)
        else:
            self.modes_once = True
