"""LSF finds GPUs itself. It gets the keys that turn that on, and labels to select hosts by."""

import re

from gresgen.formats.lsf import (
    DEFAULT_HOST_MAX_GPU,
    KEY_PATTERN,
    LARGEST_HOST_MAX_GPU,
    OUR_PREFIX,
    LsfConfig,
    LsfRow,
    host_names,
    instances,
    read_rows,
)
from gresgen.formats.sources import Source
from gresgen.normalize.model import Hardware
from gresgen.targets.merging import FittedText, MergeError, append, content_lines, line_end, merge_keys
from gresgen.targets.rendering import File, InstallLocation, NodeRenderError, Rendering
from gresgen.util import hostlist
from gresgen.util.host_names import HostNames

COUNT_LABEL, MODEL_LABEL = LABELS = (f"{OUR_PREFIX}count", f"{OUR_PREFIX}model")
# For each label, its value by host.
LabelValues = dict[str, dict[str, str]]

# Whether each is consumable.
ELIM_RESOURCES = {
    "ngpus": "N",
    "ngpus_prohibited": "N",
    "ngpus_shared": "Y",
    "ngpus_excl_t": "Y",
    "ngpus_excl_p": "Y",
    "ngpus_physical": "Y",
}


def merge_conf(theirs: str, ours: str) -> str:
    keys = {line.partition("=")[0] for line in content_lines(ours)}
    for match in re.finditer(f"(?m)^{KEY_PATTERN}(?P<rest>.*)", theirs):
        if match["key"] in keys and (not match["value"] or match["rest"].strip()[:1] not in ("", "#")):
            raise MergeError(f"put the value of {match['key']} in quotes, on one line")
    return merge_keys(theirs, ours, KEY_PATTERN, _combine)


def _combine(key: str, theirs: str, ours: str) -> str:
    plain = theirs.strip("\"'")
    if key == "LSB_RESOURCE_ENFORCE":
        # The list also turns on the site's CPU and memory limits.
        return theirs if "gpu" in plain.split() else f'"{" ".join([*plain.split(), "gpu"])}"'
    if key == "LSF_HOST_MAX_GPU" and plain.isdecimal() and int(plain) >= int(ours):
        return theirs
    return theirs if plain == ours.strip('"') else ours


def merge_sections(theirs: str, ours: str) -> str:
    """Merge our one section into the site's file. Our labels' rows are replaced; others are only added if missing."""
    begin, header, *our_rows, _ = read_rows("\n".join(content_lines(ours)) + "\n")
    rows, end = list(read_rows(theirs)), line_end(theirs)
    words = [row.words for row in rows]
    if begin.words not in words:
        return append(theirs, ["", *content_lines(ours)]) if our_rows else theirs
    start, title = words.index(begin.words), begin.fields[1]
    if ["end", title.lower()] not in words[start:]:
        raise MergeError(f"its {title} section has no End line. Add `End {title}` after its last row")
    stop = words.index(["end", title.lower()], start)
    body = rows[start + 1 : stop]
    if any(row.text for row in body):
        # A second section of the same kind may have them.
        present = {line[0] for line in words if line and not line[0].startswith(OUR_PREFIX)}
        missing = [row for row in our_rows if row.fields[0] not in present]
        merged = _merge_rows(body, title, header, missing, end)
    else:
        merged = _written(body) + _written([header, *our_rows]).replace("\n", end)
    return _written(rows[: start + 1]) + merged + _written(rows[stop:])


def _merge_rows(body: list[LsfRow], title: str, header: LsfRow, our_rows: list[LsfRow], end: str) -> str:
    """Put our rows into the body of a section that has a header."""
    columns = next(row.words for row in body if row.text)
    if header.words[0] not in columns:
        cause = f"its {title} section does not start with a header line that has {header.fields[0]}"
        raise MergeError(f"{cause}. Add the line that names its columns")
    position = columns.index(header.words[0])
    pending = {row.fields[0]: _in_columns(row, header.words, columns).replace("\n", end) for row in our_rows}
    merged = []
    for row in body:
        name = "".join(row.fields[position : position + 1])
        ours = pending.pop(name, "")
        is_outdated = name.startswith(OUR_PREFIX) and [each.fields for each in read_rows(ours)] != [row.fields]
        merged.append(ours if is_outdated else row.written)
    return "".join([*merged, *pending.values()])


def _written(rows: list[LsfRow]) -> str:
    return "".join(row.written for row in rows)


def _in_columns(row: LsfRow, ours: list[str], theirs: list[str]) -> str:
    """Write our row under the site's header, which may have other optional columns. () is a column's default."""
    if ours == theirs:
        return row.written
    values = dict(zip(ours, row.fields, strict=True))
    return "  ".join(values.get(column, "()") for column in theirs) + "\n"


def fit_labels(theirs: str, ours: str, known: HostNames) -> FittedText:
    """Keep the installed labels of hosts that this run does not know, and leave out hosts that LSF does not have."""
    rendered, installed = _read_labels(ours), _read_labels(theirs)
    members = [name for entry in host_names(theirs) for name in _expanded(entry)]
    listed = HostNames(members)
    unlisted = {host for values in rendered.values() for host in values if members and not listed.matching(host)}
    fitted = {
        label: {host: value for host, value in installed[label].items() if not known.matching(host)}
        | {host: value for host, value in rendered[label].items() if host not in unlisted}
        for label in LABELS
    }
    if fitted == rendered:
        return FittedText(ours, [])
    begin, header, *rows = (row for row in read_rows(ours) if row.text)
    others = [row for row in rows if row.fields[0] not in LABELS]
    labels = "".join(_label_row(label, entries) for label, entries in _entries(fitted).items())
    return FittedText(_written([begin, header]) + labels + _written(others), sorted(unlisted))


def _read_labels(text: str) -> LabelValues:
    found: LabelValues = {label: {} for label in LABELS}
    for _, row in LsfConfig([Source("lsf.cluster", text.removeprefix("\ufeff"))]).table("resourcemap"):
        if row["RESOURCENAME"] in found:
            pairs = instances(row.get("LOCATION", ""))
            found[row["RESOURCENAME"]] |= {host: value for value, hosts in pairs for host in hosts if value}
    return found


def _expanded(entry: str) -> list[str]:
    """The hosts of one row of the Host section, which may have a range such as g[01-09]."""
    try:
        return hostlist.expand(entry)
    except hostlist.HostlistError as error:
        raise MergeError(f"its Host section: {error}") from error


def _entries(labels: LabelValues) -> dict[str, list[str]]:
    """Each label's VALUE@[HOST] entries, in the order of host names."""
    return {label: [f"{hosts[name]}@[{name}]" for name in sorted(hosts)] for label, hosts in labels.items() if hosts}


def _label_row(label: str, entries: list[str]) -> str:
    lines = (" ".join(entries[start : start + 6]) for start in range(0, len(entries), 6))
    return f"{label:16} (" + (" \\\n" + " " * 18).join(lines) + ")\n"


CONF = InstallLocation("lsf", "lsf.conf", merge_conf)
SHARED = InstallLocation("lsf", "lsf.shared", merge_sections)
CLUSTER = InstallLocation("lsf", "lsf.cluster.{lsf_cluster}", merge_sections, node_names=host_names, fit=fit_labels)
RESOURCES = InstallLocation("lsf", "lsbatch/{lsf_cluster}/configdir/lsb.resources", merge_sections)
PLACES = (CONF, SHARED, CLUSTER, RESOURCES)


def render(rendering: Rendering) -> None:
    classes = rendering.classes_for("lsf")
    lsf = rendering.fleet.site.settings.lsf
    for hardware, names in classes.items():
        if len(hardware.gpus) > LARGEST_HOST_MAX_GPU:
            cause = f"LSF takes at most {LARGEST_HOST_MAX_GPU} GPUs a host, so jobs could not get all of its own"
            raise NodeRenderError(names, f"{cause}. Take lsf out of its `targets`")
        if hardware.settings.lsf != lsf:
            cause = "the lsf settings hold for the whole cluster, so an override cannot change them"
            raise NodeRenderError(names, f"{cause}. Move them to the top of the settings")
        if not lsf.gpu_req and any(gpu.wanted_mode == "exclusive_process" for gpu in hardware.gpus):
            rendering.warn(
                names,
                "LSF sets the compute mode for each job, and by default to shared. To keep exclusive_process, set "
                "lsf.gpu_req: num=1:mode=exclusive_process",
            )
    most = max((len(hardware.gpus) for hardware in classes), default=0)
    values = {
        "elim": lsf.elim,
        "elim_resources": ELIM_RESOURCES if lsf.elim else {},
        "gpu_req": lsf.gpu_req,
        "host_max_gpu": most if most > DEFAULT_HOST_MAX_GPU and not lsf.elim else None,
        "labels": _entries(_labels(classes)),
    }
    files = {"lsf.conf": CONF, "lsf.shared": SHARED, "lsf.cluster": CLUSTER}
    hosts = rendering.hosts_for("lsf")
    for name, place in (files | {"lsb.resources": RESOURCES} if lsf.elim else files).items():
        rendering.files.append(File(f"lsf/{name}", rendering.text(f"lsf/{name}", **values), place, hosts))


def _labels(classes: dict[Hardware, list[str]]) -> LabelValues:
    counts: dict[str, str] = {}
    models: dict[str, str] = {}
    for hardware, names in classes.items():
        offered = [gpu for gpu in hardware.gpus if not gpu.withheld]
        counts |= dict.fromkeys(names, str(len(offered)))
        if model := "_".join(dict.fromkeys(gpu.type for gpu in offered if gpu.type)):
            # LSF reads these as operators in a resource requirement.
            models |= dict.fromkeys(names, model.translate(str.maketrans(".+-", "___")))
    return {COUNT_LABEL: counts, MODEL_LABEL: models}
