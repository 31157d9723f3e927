"""Rules for LSF's GPU keys and resource sections."""

import re

from gresgen.formats.lsf import DEFAULT_HOST_MAX_GPU, LARGEST_HOST_MAX_GPU, OUR_PREFIX, LsfConfig, instances
from gresgen.formats.problems import clip
from gresgen.formats.sources import Source
from gresgen.lint.context import Context
from gresgen.lint.findings import Hits, RuleSet

TABLES = {"resource": "RESOURCENAME", "resourcemap": "RESOURCENAME", "reservationusage": "RESOURCE"}
RESERVED = {
    *("cpu", "cpuf", "io", "logins", "ls", "idle", "maxmem", "maxswp", "maxtmp", "type", "model", "status"),
    *("it", "mem", "ncpus", "ndisks", "pg", "r15m", "r15s", "r1m", "swap", "swp", "tmp", "ut"),
}
VALUES = {
    **dict.fromkeys(("LSF_GPU_AUTOCONFIG", "LSF_GPU_RESOURCE_IGNORE", "LSF_MANAGE_MIG", "LSB_START_MPS"), "y|n"),
    "LSB_GPU_NEW_SYNTAX": "y|n|extend",
    "LSF_HOST_MAX_GPU": "|".join(map(str, range(1, LARGEST_HOST_MAX_GPU + 1))),
}
_NAME = re.compile(r"[^0-9:.()\[+*/!&|<>@=-][^:.()\[+*/!&|<>@=-]{0,38}")


class LsfFiles:
    def __init__(self, sources: list[Source], context: Context) -> None:
        self.config, self.fleet = LsfConfig(sources), context.fleet


RULES: RuleSet[LsfFiles] = RuleSet("LSF", fatal_reason="LIM refuses the section or the row.")


@RULES.fatal(fix="Pair Begin with End, keep the header line, and give each row a field for each of its columns.")
def lsf_section(lsf: LsfFiles) -> Hits:
    yield from lsf.config.unpaired
    for table in lsf.config.sections:
        if table.name not in TABLES or not (columns := table.columns):
            continue
        if TABLES[table.name] not in columns:
            yield table.place, f"the section does not start with a header that has {TABLES[table.name]}"
            continue
        for place, fields in table.rows[1:]:
            if len(fields) != len(columns):
                yield place, f"the row has {len(fields)} fields for {len(columns)} columns"


@RULES.fatal(
    fix="Define each name once, with up to 39 letters, digits and _, no digit first, and not as one of LSF's own.",
)
def lsf_resource_name(lsf: LsfFiles) -> Hits:
    seen = set()
    for place, row in lsf.config.table("resource"):
        name = row["RESOURCENAME"]
        if not _NAME.fullmatch(name):
            yield place, f"{clip(name)} is not a resource name"
        elif name in seen:
            yield place, f"{name} is defined twice"
        seen.add(name)


@RULES.warning(
    reason="The row changes a built-in resource, or is ignored.",
    fix="Choose another name, unless that is meant.",
)
def lsf_resource_reserved(lsf: LsfFiles) -> Hits:
    for place, row in lsf.config.table("resource"):
        if row["RESOURCENAME"] in RESERVED:
            yield place, f"{row['RESOURCENAME']} is one of LSF's own names"


@RULES.fatal(
    fix="Define the resource in lsf.shared, name each host once, and give values only to a resource without INTERVAL.",
)
def lsf_resource_map(lsf: LsfFiles) -> Hits:
    defined = {row["RESOURCENAME"]: row for _, row in lsf.config.table("resource")}
    for place, row in lsf.config.table("resourcemap"):
        name, found = row["RESOURCENAME"], instances(row.get("LOCATION", ""))
        hosts = [host for _, listed in found for host in listed]
        if not found:
            yield place, f"{clip(name)} has no location such as (4@[host])"
        elif len(set(hosts)) < len(hosts):
            yield place, f"{clip(name)} names a host twice"
        elif defined and name not in defined:
            yield place, f"{clip(name)} is not in the Resource section"
        elif defined and defined[name].get("TYPE", "").lower() != "boolean":
            static = not defined[name].get("INTERVAL", "").strip("() ")
            if any(bool(value) != static for value, _ in found):
                yield place, f"{clip(name)} is {'static, and lacks' if static else 'dynamic, and has'} a value"


@RULES.warning(
    reason="Hosts in one pair of brackets share the amount; they do not each have it.",
    fix="Give each host its own brackets: 4@[g01] 4@[g02].",
)
def lsf_shared_count(lsf: LsfFiles) -> Hits:
    for place, row in lsf.config.table("resourcemap"):
        if re.search(f"gpu|^{OUR_PREFIX}", row["RESOURCENAME"], re.IGNORECASE):
            for value, hosts in instances(row.get("LOCATION", "")):
                if value.isdigit() and (len(hosts) > 1 or hosts == ["all"]):
                    yield place, f"{clip(' '.join(hosts))} share {clip(value)} of {clip(row['RESOURCENAME'])}"


@RULES.warning(reason="LSF falls back to its default.", fix="Use the key and a value that IBM documents.")
def lsf_key(lsf: LsfFiles) -> Hits:
    for name, (place, value) in lsf.config.keys.items():
        if name in VALUES and not re.fullmatch(VALUES[name], value, re.IGNORECASE):
            yield place, f"{name} cannot be {clip(value)!r}"
        elif name == "LSF_GPU_NEW_SYNTAX":
            yield place, "the key is LSB_GPU_NEW_SYNTAX"
        elif name == "LSB_GPU_REQ" and re.search(r"mode=(?!(?:shared|exclusive_process)\b)", value):
            yield place, "the mode in LSB_GPU_REQ is neither shared nor exclusive_process"


@RULES.warning(reason="Every job can open every GPU.", fix='Add gpu to LSB_RESOURCE_ENFORCE="...".')
def lsf_gpus_unenforced(lsf: LsfFiles) -> Hits:
    keys = lsf.config.keys
    if "LSB_GPU_NEW_SYNTAX" in keys:
        place, enforced = keys.get("LSB_RESOURCE_ENFORCE", (keys["LSB_GPU_NEW_SYNTAX"][0], ""))
        if "gpu" not in enforced.split():
            yield place, "GPUs are scheduled, and not enforced"


@RULES.warning(reason="LSF does not schedule the GPUs beyond it.", fix="Set LSF_HOST_MAX_GPU to the largest count.")
def lsf_host_max_gpu(lsf: LsfFiles) -> Hits:
    keys, fleet = lsf.config.keys, lsf.fleet
    if fleet and "LSF_GPU_AUTOCONFIG" in keys:
        place, limit = keys.get("LSF_HOST_MAX_GPU", (keys["LSF_GPU_AUTOCONFIG"][0], str(DEFAULT_HOST_MAX_GPU)))
        under_lsf = [kind for kind in fleet.classes if "lsf" in kind.settings.targets] or fleet.classes
        most = max((len(kind.gpus) for kind in under_lsf), default=0)
        if re.fullmatch("[0-9]{1,2}", limit) and most > int(limit):
            yield place, f"the limit is {limit} GPUs a host, and the facts show {most}"
