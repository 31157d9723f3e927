"""The matrix that `nvidia-smi topo -m` prints: NVLinks, each GPU's CPUs, and how far each NIC is from each GPU."""

import re

from gresgen.captures.capture import Capture, CaptureLocation, MatrixRow, TopoMatrix

MAX_DEVICES = 256
# A paste can keep the codes that underline the header, without their escape character.
_HEADER = re.compile(r"[\s#>]*(?:\[4m)?(GPU\d+\s.*?)CPU\s+Affinity(.*)", re.IGNORECASE | re.ASCII)
_LEGEND = re.compile(r"(NIC\d{1,3}):\s*(\S{1,64})|(X|SYS|SOC|NODE|PHB|PXB|PIX|NV#)\s*=.*|(?:NIC\s+)?Legend:", re.I)
_CELL = r"X|SYS|SOC|NODE|PHB|PXB|PIX|NV[1-9]\d{0,2}"
_LONGEST_LINE = 4096
_SAVE_AGAIN = "save the matrix again"


def read(lines: list[str], source: str) -> list[Capture]:
    """Read each matrix among the lines. It may be indented, quoted or commented out."""
    return [
        _read_matrix(header, lines, CaptureLocation(source, number))
        for number, line in enumerate(lines, 1)
        if (header := _HEADER.match(line[:_LONGEST_LINE]))
    ]


def _read_matrix(header: re.Match[str], lines: list[str], place: CaptureLocation) -> Capture:
    capture, columns = Capture(place), header.group(1).split()
    gpu_count = _count_gpus(columns, place)
    # The CPU column, then those of "NUMA Affinity" and "GPU NUMA ID" if the driver has them.
    last_columns = 1 + header.group(2).upper().count("NUMA")
    # Empty lines do no harm, and the legends have about a line for each device.
    following = enumerate(lines[place.line : place.line + 4 * len(columns) + 40], place.line + 1)
    bare = ((CaptureLocation(place.source, number), line.lstrip("#> \t").strip()) for number, line in following)
    body = [(at, line) for at, line in bare if line]
    rows = []
    for index, label in enumerate(columns[:gpu_count]):
        at, line = body[index] if index < len(body) else (place, "")
        cells, rest = _split_row(at, line, label, len(columns))
        if len(rest) != last_columns:
            # With one of these columns empty, a NUMA node could be taken for a CPU.
            cause = f"the row of {label} has an empty or extra column, so the matrix does not tell its nearest CPUs"
            capture.warnings.append(at.says(f"{cause}; lstopo's XML can give them"))
            rest = []
        rows.append(_row(at, cells, rest))
    _check_symmetry(rows)
    labels = {column.upper() for column in columns}
    names, marks = _legends([line for _, line in body if line.split()[0].upper() not in labels])
    nics = _nic_names(columns[gpu_count:], names, capture)
    capture.matrix = TopoMatrix(place, rows, nics, _shows_nvlinks(marks, rows))
    return capture


def _count_gpus(columns: list[str], place: CaptureLocation) -> int:
    """Check the header's columns, and count those of GPUs. They stand first."""
    gpu_count = sum(bool(re.fullmatch(r"gpu\d+", column.lower())) for column in columns)
    if len(columns) > MAX_DEVICES:
        raise place.error(f"the matrix has more than the limit of {MAX_DEVICES} devices")
    if [column.upper() for column in columns[:gpu_count]] != [f"GPU{index}" for index in range(gpu_count)]:
        raise place.error("the matrix does not count its GPUs from GPU0 on; save the whole of nvidia-smi topo -m")
    return gpu_count


def _split_row(place: CaptureLocation, line: str, label: str, device_count: int) -> tuple[list[str], list[str]]:
    """Give a row's connection to each device, and the words after those."""
    words = line.split()
    if len(words) <= device_count or words[0].upper() != label.upper():
        raise place.error(f"truncated: the matrix lacks the whole row of {label}; save nvidia-smi topo -m unwrapped")
    cells = [place.match(_CELL, word, "a connection such as NV4 or PIX")[0] for word in words[1 : device_count + 1]]
    return [cell.upper().replace("SOC", "SYS") for cell in cells], words[device_count + 1 :]


def _nic_names(labels: list[str], legend: dict[str, str], capture: Capture) -> list[str]:
    """Old drivers put a NIC's name into the header, and new ones a label that the legend explains."""
    names = [legend.get(each.upper(), "") if re.fullmatch(r"NIC\d+", each.upper()) else each for each in labels]
    if all(names) and len(set(names)) == len(names):
        return names
    cause = "the NIC Legend does not name each NIC once, so the NICs are left out"
    capture.warnings.append(capture.place.says(f"{cause}; save the output down to its last line"))
    return []


def _shows_nvlinks(marks: set[str], rows: list[MatrixRow]) -> bool:
    """nvidia-smi topo -mp leaves NVLinks out, and has no NV# in its legend."""
    return "NV#" in marks or "PIX" not in marks or any(any(row.lanes) for row in rows)


def _row(place: CaptureLocation, cells: list[str], rest: list[str]) -> MatrixRow:
    cpus, numa_node, *_ = (*rest, "N/A", "N/A")
    return MatrixRow(
        place,
        cells,
        cpus=frozenset() if cpus.upper() == "N/A" else place.cpus(cpus),
        # A range of NUMA nodes names no single one.
        numa_node=place.number(numa_node, "a NUMA node") if numa_node.isdecimal() else None,
    )


def _check_symmetry(rows: list[MatrixRow]) -> None:
    lanes = [row.lanes for row in rows]
    for index, row in enumerate(rows):
        if [column for column, cell in enumerate(row.cells) if cell == "X"] != [index]:
            raise row.place.error(f"the X of GPU{index} is not in its own column alone; {_SAVE_AGAIN}")
        for other, earlier in enumerate(rows[:index]):
            if lanes[index][other] != lanes[other][index]:
                here, there = row.cells[other], earlier.cells[index]
                raise row.place.error(f"GPU{index} has {here} to GPU{other}, and that has {there} to it; {_SAVE_AGAIN}")


def _legends(lines: list[str]) -> tuple[dict[str, str], set[str]]:
    """Give the NICs' names by label, and the marks that the legend explains."""
    names, marks = {}, set()
    for line in lines:
        entry = _LEGEND.fullmatch(line)
        if not entry:
            break
        if entry.group(1):
            names[entry.group(1).upper()] = entry.group(2)
        marks.add((entry.group(3) or "").upper())
    return names, marks
