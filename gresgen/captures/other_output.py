"""Name the output that import does not read, and the command to run in its place."""

import bisect
import re
from collections.abc import Collection

from msgspec import Struct

from gresgen.captures.capture import Capture, CaptureLocation

SMI, MATRIX, LSTOPO = "nvidia-smi -q", "nvidia-smi topo -m", "lstopo --whole-system --of xml"
# What it is, how one of its lines starts, and the command that gives what it lacks.
_KNOWN = [
    ("nvidia-smi without options", r"\|\s*NVIDIA-SMI\s+\d", SMI),
    (
        "nvidia-smi --query-gpu",
        r"(?:[\w.\[\] %]+,)* ?(?:name|uuid|index|pci\.bus_id), *[a-z]|\d+, (?:NVIDIA|Tesla) ",
        SMI,
    ),
    ("nvidia-smi nvlink", r"Link\s+\d+:\s+(?:[\d.]+ GB/s|<inactive>)", MATRIX),
    ("nvidia-smi topo -p2p", r"GPU0\s+X\s+(?:OK|[CGT]?NS)\b", MATRIX),
    ("nvidia-smi -L", r"GPU\s+\d+: .*\(UUID: ", SMI),
    ("lstopo as text", r"Machine \(\d+\w+", LSTOPO),
    ("lspci", r"(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7] \w[^:]*: |-\+?-?\[0000:00\]-", LSTOPO),
    ("numactl --hardware", r"available:\s+\d+ nodes", "lscpu -p"),
    ("/proc/cpuinfo", r"processor\s*: 0$", "lscpu -p"),
    ("lscpu --json", r"\"lscpu\": *\[", "lscpu -p"),
    (
        "lscpu in another language",
        r"(?!Architecture\s*:)(?:Ar[ckq]\w{6,}|[^\x00-\x7f]+)\s*[:\uff1a]\s*(?:x86_64|aarch64)$",
        "lscpu -p",
    ),
    ("slurmd -C", r"NodeName=\S+ CPUs=\d+ Boards=", "lscpu -p"),
    ("ibstat, ibv_devinfo or ibdev2netdev", r"CA '\w+'$|hca_id:|\w+ port \d+ ==> ", LSTOPO),
    ("rocm-smi or amd-smi", r"=+ ROCm System Management Interface|\|\s*AMD-SMI\s", LSTOPO),
]
_ANY_KNOWN = re.compile("|".join(f"({pattern})" for _, pattern, _ in _KNOWN), re.IGNORECASE)
_PROMPT = re.compile(r"(?:# )?(?:\S*\$|\[?[\w.-]+@[^$#]*[$#]) +([\w./][^>]*)$")
# What shows output that import reads, whatever a paste has put around it or between its columns.
_GAP = r"(?:\W|\\t){0,20}"
_MATRIX_SIGN = re.compile(rf"GPU0{_GAP}X{_GAP}(?:NV\d|SYS|SOC|NODE|PHB|PXB|PIX|\d)")
_LSCPU_SIGN = re.compile(rf"Thread\(s\) per core|CPU{_GAP}Core{_GAP}Socket{_GAP}Node|CPU{_GAP}NODE{_GAP}SOCKET")
_BUG_REPORT = "start of nvidia bug report"
_LONGEST_LINE = 200
MOST_COMMANDS = 8


class KnownOutput(Struct, frozen=True):
    place: CaptureLocation
    name: str
    instead: str


def find_known(lines: list[str], source: str) -> list[KnownOutput]:
    """Find each line that is of some output that import knows and cannot use."""
    found = []
    for number, line in enumerate(lines, 1):
        if match := _ANY_KNOWN.match(line.strip()[:_LONGEST_LINE]):
            name, _, instead = _KNOWN[(match.lastindex or 1) - 1]
            found.append(KnownOutput(CaptureLocation(source, number), name, instead))
    return found


def garbled_sections(lines: list[str], source: str, captures: list[Capture]) -> list[str]:
    """Name a matrix or lscpu's output that the file has, and that none of its captures was read from."""
    signs = {}
    if not any(each.matrix for each in captures):
        signs[MATRIX] = _MATRIX_SIGN
    if not any(each.cpu_table or each.cpu_summary for each in captures):
        signs["lscpu"] = _LSCPU_SIGN
    return [
        CaptureLocation(source, number).says(
            f"cannot read this output of {name}, since its lines were cut, wrapped, or given a prefix such as a host "
            "name; save it straight to a file on the node"
        )
        for name, sign in signs.items()
        if (number := next((at for at, line in enumerate(lines, 1) if sign.search(line)), None))
    ]


def skipped_sections(lines: list[str], source: str, read_at: Collection[int], has_mig_names: bool) -> list[str]:
    """Warn of each kind of known output, and of the commands after whose prompt no capture starts (`read_at`)."""
    if any(_BUG_REPORT in line.lower() for line in lines[:20]):
        read = f"{SMI}, {MATRIX} and lscpu"
        return [CaptureLocation(source, 1).says(f"skipped all of this bug report but the output of {read}")]
    known = find_known(lines, source)
    first = {each.name: each for each in reversed(known) if not (has_mig_names and each.name == "nvidia-smi -L")}
    warnings = [
        each.place.says(f"skipped the output of {each.name}; in its place, import reads {each.instead}")
        for each in sorted(first.values(), key=lambda each: each.place.line)
    ]
    prompts = [(at, found[1]) for at, line in enumerate(lines, 1) if (found := _PROMPT.match(line[:_LONGEST_LINE]))]
    starts = [at for at, _ in prompts]
    told = {bisect.bisect(starts, line) - 1 for line in (*read_at, *(each.place.line for each in known))}
    if unread := [prompt for position, prompt in enumerate(prompts) if position not in told]:
        commands = list(dict.fromkeys(f"`{command.strip()[:60]}`" for _, command in unread))
        more = f" and {len(commands) - MOST_COMMANDS} more" if commands[MOST_COMMANDS:] else ""
        named = ", ".join(commands[:MOST_COMMANDS]) + more
        warnings.append(CaptureLocation(source, unread[0][0]).says(f"skipped the output of {named}"))
    return warnings
