"""Derive the settings for a whole site, and check them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from gresgen.adopt import report
from gresgen.adopt.choices import NODE_LINES, Choice, Choices
from gresgen.adopt.decision import Decision, decide, leave_alone, with_our_node_line
from gresgen.adopt.node_class import NodeClass, classes_in
from gresgen.adopt.patch import NodeLineEditor, Patch
from gresgen.adopt.settings_text import HEADING, Override, fold_choices, settings_text
from gresgen.adopt.site_files import SiteFiles, check_is_whole
from gresgen.adopt.trial import try_settings
from gresgen.cluster import cuda_order
from gresgen.common.content import digest, to_bytes
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.formats.slurm_node_line import SPELLING
from gresgen.normalize.fleet import normalize
from gresgen.plan.wording import describe_changes
from gresgen.settings.document import MAX_BYTES, parse_yaml
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site
from gresgen.util.hostlist import expand, fold

# The settings under `slurm` that adopt derives. A later rack's override resets those that it does not need.
DERIVED_KEYS = (
    *("typed", "flags", "sockets", "allow_ecores", "cores", "autodetect", "cross_check"),
    *("mig", "interleaved_types", "constrain_devices", "shards", "mps", "gres"),
)
# A list of addresses must fit the limit on one value.
MAX_LISTED = 50


class Adoption:
    """The settings that keep a site as it is. docs/reference/library.md explains the attributes.

    The first of `copies` speaks for the cluster. With `existing` settings, `text` is what to add to them.
    """

    def __init__(
        self,
        copies: Sequence[SiteFiles],
        facts: Iterable[Facts],
        existing: Site | None = None,
        *,
        slurm_version: str | None = None,
        move_node_lines: bool = False,
    ) -> None:
        self._existing, self._files, self._moves = existing, copies[0], move_node_lines
        if existing and move_node_lines:
            raise GresgenError(
                f"{existing.source} exists, and moving the node lines needs new settings, so nothing was written. "
                "Move it away and adopt anew. Then copy what you had added by hand into the new settings"
            )
        base = existing or Site({"slurm": {"version": slurm_version}}, "the Slurm version")
        self._fleet = normalize(facts, base)
        for node in self._fleet.nodes.values():
            if node.facts.faults or node.facts.undescribed_gpus:
                raise GresgenError(
                    f"{node.name}: its facts show a fault or lack some of its GPUs, so nothing was written. Repair the "
                    "node if it is faulty, and collect its facts again"
                )
        views = [copy.view(self._fleet, copy.nodes) for copy in copies]
        self._odd_lines = [text for pair in zip(copies, views, strict=True) for text in check_is_whole(*pair)]
        self._view = views[0]
        classes = classes_in(views, self._fleet)
        if not classes and not existing:
            raise GresgenError(
                f"{os.path.join(self._files.folder, 'slurm.conf')}: no node has GPUs both in its Gres= and in its "
                f"facts, so there is nothing to adopt. {self._why_no_gpus()}"
                + "".join(f"\n{text}" for text in self._odd_lines)
            )
        self._decisions = [self._decide(each) for each in classes if "slurm" in each.hardware.settings.targets]
        to_adopt = {name for copy in copies for name in copy.nodes}
        self._not_gpu_nodes = self._with_unscheduled_gpus(to_adopt.difference(*(each.names for each in classes)))
        self.gres_patch, self.move_patch, patched_digests = self._patches()
        self.text = self._text(base.settings.slurm.version, self._digests(copies) | patched_digests)
        self.settings = self._loaded()
        self._decisions = [self._checked(decision) for decision in self._decisions]
        kept = [decision for decision in self._decisions if decision.outcome == "kept"]
        self.changes = {name: each.trial.changes for each in kept for name in each.nodes.names if each.trial.changes}
        self.not_kept = {
            name: each.cause for each in self._decisions if each.outcome != "kept" for name in each.nodes.names
        }
        # The nodes that no edit of slurm.conf frees, since mending them takes something from users.
        self.would_lose = {name for each in self._decisions if each.outcome == "held" for name in each.nodes.names}
        self.held = {
            name
            for each in self._decisions
            if each.outcome == "held" or each.trial.new_gres
            for name in each.nodes.names
        }

    def advice(self, on_prolog: str | None = None) -> str:
        """What could not be kept, by node, and the edits that slurm.conf needs.

        A play knows better than the files which nodes need a TaskProlog, and says that in `on_prolog`.
        """
        uncollected = [name for name in self._view.slurm_conf.gpu_nodes() if name not in self._fleet.nodes]
        advice = report.advice(self._decisions, self._not_gpu_nodes, uncollected, self.gres_patch, self.move_patch)
        return "\n\n".join(
            filter(None, [*self._odd_lines, self._on_prolog() if on_prolog is None else on_prolog, advice])
        )

    def plan(self) -> str:
        """What changes for Slurm's users, once slurm.conf has the edits."""
        return describe_changes(self.changes) or "Nothing changes for Slurm's users."

    def _on_prolog(self) -> str:
        kept = (each for each in self._decisions if each.outcome == "kept")
        if not (names := [name for each in kept if each.trial.needs_prolog for name in each.nodes.names]):
            return ""
        steps = cuda_order.how_to_name_prolog(self._view.slurm_conf.value("taskprolog"))
        return f"{fold(names)}: {cuda_order.WHY_PROLOG_IS_NEEDED}. {steps}."

    def _why_no_gpus(self) -> str:
        conf = self._view.slurm_conf
        if (lines := conf.gpu_node_lines()) and "gpu" not in (conf.gres_types() or ()):
            return f"Slurm ignores the GPUs at {lines[0].place}, because GresTypes= lacks gpu. Add it there"
        return "Check that the GPU nodes were collected, and under the names that their node lines have"

    def _decide(self, nodes: NodeClass) -> Decision:
        if self._existing and (trial := try_settings(nodes, self._existing)).keeps_all and not trial.loses_cores:
            return Decision(nodes, "kept", {}, trial)
        decision = decide(nodes)
        if self._existing and decision.outcome != "left alone":
            return decision._replace(choices=_against(nodes.hardware.settings, decision))
        if not self._moves:
            return decision
        return with_our_node_line(decision, self._obstacle_to_moving(nodes), at_once=self._includes_nodes_conf)

    @property
    def _includes_nodes_conf(self) -> bool:
        return any(source.path == self._files.nodes_path for source in self._view.slurm_sources)

    def _obstacle_to_moving(self, nodes: NodeClass) -> str | None:
        path = self._files.nodes_path
        for line in self._view.slurm_conf.other_lines:
            if line.place.source.path == path and path in self._files.digests and line.key.lower() != "grestypes":
                cause = f"gresgen's nodes.conf would replace this file, and lose {line.key}=. Move that to slurm.conf"
                raise GresgenError(f"{self._files.hosts}: ".removeprefix(": ") + f"{line.place}: {cause} first")
        if self._includes_nodes_conf and nodes.line.place.source.path != path:
            return "slurm.conf includes nodes.conf already. Move them into that file yourself, and adopt anew"
        return None

    def _with_unscheduled_gpus(self, names: Collection[str]) -> list[str]:
        hardware = ((name, self._fleet.nodes[name].hardware) for name in names)
        return [name for name, each in hardware if each.gpus and "slurm" in each.settings.targets]

    def _patches(self) -> tuple[Patch | None, Patch | None, dict[str, str]]:
        """The patch for Gres=, the one that moves node lines, and the digest that the first gives to nodes.conf."""
        editor, path = NodeLineEditor(self._view.slurm_conf, self._files.folder), self._files.nodes_path
        kept = [each for each in self._decisions if each.outcome == "kept"]
        new_gres = {name: gres for each in kept if (gres := each.trial.new_gres) for name in each.nodes.names}
        moved = {name: None for each in kept if each.is_moved for name in each.nodes.names}
        first = editor.with_gres(new_gres)
        second = editor.moved_out(moved, new_gres, path) if moved and not self._includes_nodes_conf else {}
        replaced = {place.source for place in first if self._moves and place.source.path == path}
        digests = {digest(to_bytes(editor.edited_text(source, first))): f"{path}, patched" for source in replaced}
        return editor.patch(first, {}), editor.patch(second, first), digests

    def _digests(self, copies: Sequence[SiteFiles]) -> dict[str, str]:
        places: dict[str, tuple[str, list[str]]] = {}
        for copy in copies:
            for path, key in copy.digests.items():
                if (path == copy.gres_path or self._moves) and not (self._existing and self._existing.is_adopted(key)):
                    places.setdefault(key, (path, []))[1].extend(expand(copy.hosts))
        return {key: f"{path} on {fold(hosts)}" if hosts else path for key, (path, hosts) in places.items()}

    def _text(self, slurm_version: str | None, digests: dict[str, str]) -> str:
        classes = [(decision.nodes.names, decision.choices) for decision in self._decisions]
        if self._not_gpu_nodes:
            classes.append((self._not_gpu_nodes, leave_alone("No node line gives Slurm the GPUs of these hosts.")))
        fleet_wide, overrides = fold_choices(classes, may_be_fleet_wide=not self._existing)
        if self._existing:
            return settings_text({}, overrides, digests)
        if not self._moves:
            fleet_wide[NODE_LINES] = Choice("site", "Your node lines stay where they are, and gresgen writes none.")
        if slurm_version:
            fleet_wide["slurm", "version"] = Choice(
                slurm_version, "As you gave it. Remove this when you upgrade Slurm."
            )
        return f"{HEADING}\n{settings_text(fleet_wide, [*overrides, *self._listed_parameters()], digests)}"

    def _listed_parameters(self) -> Iterator[Override]:
        """NodeAddr and the like, for the nodes whose lines move."""
        moved = {name for each in self._decisions if each.is_moved for name in each.nodes.names}
        values: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for line in self._view.slurm_conf.node_lines if moved else ():
            for key, by_node in line.lists_by_node().items():
                values[key] |= {name: value for name, value in by_node.items() if name in moved}
        for key, by_node in values.items():
            names = expand(fold(by_node))
            for start in range(0, len(names), MAX_LISTED):
                hosts = fold(names[start : start + MAX_LISTED])
                listed = [by_node[name] for name in expand(hosts)]
                value = fold(listed) if expand(fold(listed)) == listed else ",".join(listed)
                yield hosts, {("slurm", "node_parameters", SPELLING[key]): Choice(value, "One value for each node.")}

    def _loaded(self) -> Site:
        """The settings as a play will read them from the text."""
        if len(self.text.encode()) > MAX_BYTES:
            raise GresgenError("the settings would be larger than the limit for a settings file; adopt fewer nodes")
        data, lines = parse_yaml(self.text, "the derived settings")
        if not self._existing:
            return Site(data, "the derived settings", lines)
        merged = {key: [*self._existing.data.get(key, ()), *added] for key, added in (data or {}).items()}
        templates = {"templates": os.path.abspath(self._existing.templates)} if self._existing.templates else {}
        return Site(self._existing.data | merged | templates, self._existing.source)

    def _checked(self, decision: Decision) -> Decision:
        """Try the folded settings, and hold the nodes for which they do not keep what their own choices did."""
        if decision.outcome != "kept":
            return decision
        trial = try_settings(decision.nodes, self.settings, decision.is_moved and self._includes_nodes_conf)
        return decision._replace(trial=trial, outcome="kept" if trial.keeps_all else "held")


def _against(settings: NodeSettings, decision: Decision) -> Choices:
    """The choices that the existing settings lack, and those that undo what they say for other nodes."""
    has, usual = msgspec.to_builtins(settings.slurm), msgspec.to_builtins(NodeSettings().slurm)
    resets: Choices = {("slurm", key): Choice(usual[key], "Unlike the other nodes.") for key in DERIVED_KEYS}
    resets[NODE_LINES] = Choice("site", "Their node lines stay where they are.")

    def is_said(path: tuple[str, ...], value: object) -> bool:
        if path[0] == "slurm":
            return bool(has[path[1]] == (tuple(value) if isinstance(value, list) else value))
        return path[0] == "types" and settings.types.get(path[1]) == value

    return {path: choice for path, choice in (resets | decision.choices).items() if not is_said(path, choice.value)}
