"""Rules about Links=. The one that compares them with the hardware's is in hardware.py."""

from gresgen.cluster import placement
from gresgen.cluster.node import SlurmNodeView
from gresgen.common.gres_values import links_of
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet

RULES: RuleSet[SlurmNodeView] = RuleSet("Links")


@RULES.warning(reason="Slurm drops them.", fix="Write numbers up to 1023 with commas between them, and exactly one -1.")
def links_malformed(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if entry.links is not None and links_of(entry.links, node.version) is None:
            yield place, f"Links={clip(entry.links)} cannot be read"


@RULES.drained(
    since="22.05",
    fix="Write one column for each GPU in Gres=; an empty item counts as one. Under AutoDetect, Gres= must count "
    "all of the node's GPUs.",
)
def links_too_long(node: SlurmNodeView) -> Hits:
    if node.autodetect_unknown and not node.line:
        return
    count = node.configured_count("gpu")
    for gpu in node.gpus:
        if gpu.links and len(gpu.links) > count and node.tells_gpus_apart():
            links = "the detected Links" if gpu.detected_gpu else "Links"
            yield gpu.place, f"{links} has {len(gpu.links)} columns for {count} GPUs"


@RULES.warning(
    reason="Slurm takes them as they are, and picks badly linked GPUs for a job. Links= does not set a static order.",
    fix="Give each GPU its own line, with one column for each GPU in Slurm's order, and -1 in its own.",
)
def links_inconsistent(node: SlurmNodeView) -> Hits:
    rows = [gpu.links for gpu in node.gpus]
    if node.detector or not any(rows):
        return
    # The rule links-too-long reports those.
    long_rows_drain = node.release.controller >= "22.05" and node.tells_gpus_apart()
    square = [row for row in rows if row and len(row) == len(rows)]
    columns = list(zip(*square, strict=True)) if len(square) == len(rows) else None
    if columns and placement.prefers_fewest_links(node.release.controller) and placement.is_steering(tuple(square)):
        columns = None
    for index, gpu in enumerate(node.gpus):
        if not gpu.links or (len(gpu.links) > len(rows) and long_rows_drain):
            continue
        if len(gpu.links) != len(rows):
            yield gpu.place, f"Links has {len(gpu.links)} columns for {len(rows)} GPUs"
        elif gpu.links[index] != -1:
            yield gpu.place, "the -1 in Links is not in the column of the GPU's own index"
        elif columns and columns[index] != gpu.links:
            yield gpu.place, "Links disagrees with what the other GPUs' lines say of this one"


@RULES.warning(
    reason="The controller uses Links= only if the GPUs have a type or cores.",
    fix="Add Cores=, or a type in both files.",
)
def links_unused(node: SlurmNodeView) -> Hits:
    # Where nothing is linked, nothing is lost.
    linked = next((gpu for gpu in node.gpus if gpu.links and max(gpu.links) > 0), None)
    if linked and not node.detector and not node.tells_gpus_apart():
        yield linked.place, "the GPUs have Links, and neither Type nor Cores"


@RULES.warning(
    reason="Jobs on several GPUs are slower than they need be. From 24.05 to 26.05, true Links= make the controller "
    "choose the least linked GPUs, and AutoDetect gives true ones.",
    fix="Install the static lines that gresgen renders for this release. A play replaces lines of your own only with "
    "slurm.keep_right_lines: false, and AutoDetect only if no setting asks for it.",
)
def links_place_badly(node: SlurmNodeView) -> Hits:
    found = placement.placement_of(node)
    if not (found and found.wiring):
        return
    wiring, links, controller = found.wiring, found.links, found.controller
    best = placement.best_links(wiring, controller)
    if placement.score(wiring, links, controller).idle < placement.score(wiring, best, controller).idle:
        yield node.gpus[0].place, placement.first_worse_job(wiring, links, best, controller) or ""
