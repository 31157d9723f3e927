"""What modprobe.d and the kernel command line pass to NVIDIA's module."""

import os
import re
from typing import Any, Dict, List

from gresgen.common.modprobe_syntax import WORD, commands, module_name, parse_options
from gresgen.node.shared.sysroot import Sysroot

# A file hides one of the same name in a later folder.
FOLDERS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")


def survey(files: Sysroot, kernel: Sysroot) -> Dict[str, Any]:
    """The NVreg options as [source, module, key, value], in the order that the module gets them; and its names."""
    paths: Dict[str, str] = {}
    for folder in FOLDERS:
        for name in files.names(f"{folder}/modprobe.d"):
            if name.endswith(".conf") and not name.startswith("."):
                paths.setdefault(name, os.path.join(folder, "modprobe.d", name))
    options: List[List[str]] = []
    names: List[str] = []
    for _, path in sorted(paths.items()):
        text = files.text(path) or ""
        options += [[f"{path}:{line}", module, key, value] for line, module, key, value in parse_options(text)]
        # Debian reaches a renamed module through 'install nvidia modprobe -i nvidia-current'.
        for _, words in commands(text):
            if words[:2] == ["install", "nvidia"]:
                names += map(module_name, re.findall(r"\s(?:-i|--ignore-install)\s+(\w[\w.-]*)", " ".join(words)))
    for word in WORD.findall(kernel.text("/proc/cmdline") or ""):
        name, _, value = word.partition("=")
        module, _, key = name.partition(".")
        options.append(["the kernel command line", module_name(module), key, value.strip('"')])
    return {"options": [option for option in options if option[2].startswith("NVreg_")], "module_names": names}
