"""The format of boot.conf, which the boot target writes."""

from typing import Dict, Set

PATH = "/etc/gresgen/boot.conf"
PROGRAM = "/usr/local/sbin/gresgen-boot"
WORDS = {"relies_on": 2, "modes": 2, "mig": 3, "compute_mode": 3, "persistence_mode": 3}


class BootConf:
    def __init__(self, text: str) -> None:
        self.relies_on: Set[str] = set()
        self.mig: Dict[str, Set[str]] = {}
        self.compute_modes: Dict[str, str] = {}
        self.persistence_modes: Dict[str, bool] = {}
        self.modes_once = False
        for number, line in enumerate(text.splitlines(), 1):
            words = line.partition("#")[0].split()
            if words and len(words) != WORDS.get(words[0]):
                raise ValueError(f"{PATH}:{number}: not a line that this gresgen-boot knows")
            if words:
                self._add(*words)

    def _add(self, key: str, subject: str, value: str = "") -> None:
        if key == "relies_on":
            self.relies_on.add(subject)
        elif key == "mig":
            self.mig.setdefault(subject, set()).add(value)
        elif key == "compute_mode":
            self.compute_modes[subject] = value
        elif key == "persistence_mode":
            self.persistence_modes[subject] = value == "on"
        else:
            self.modes_once = True
