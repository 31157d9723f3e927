"""Compare what a host has with what was rendered for it."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from gresgen.common import boot_conf
from gresgen.common.content import digest, to_bytes
from gresgen.deploy import module_options
from gresgen.deploy.node_lines import changed_nodes, gres_by_node, lines_by_node
from gresgen.deploy.places import Places
from gresgen.deploy.spool import Edit, Plan, Spool
from gresgen.errors import GresgenError, printable
from gresgen.normalize.model import Node
from gresgen.targets import boot, modprobe, slurm
from gresgen.targets.merging import MergeError
from gresgen.targets.rendering import File, InstallLocation, Rendering
from gresgen.targets.table import NODE_PATHS, SCHEDULERS
from gresgen.util import hostlist

_digest = functools.lru_cache(maxsize=64)(lambda text: digest(to_bytes(text)))


class Planner:
    """`retired` are the nodes whose lines may go from an installed file."""

    def __init__(self, rendering: Rendering, spool: Spool, retired: Collection[str], replace_foreign: bool) -> None:
        self.rendering, self.spool, self.retired, self.replace_foreign = rendering, spool, retired, replace_foreign
        self._fleet_files: defaultdict[str, list[File]] = defaultdict(list)
        for file in rendering.files:
            for node in file.nodes if file.place else ():
                self._fleet_files[node].append(file)
        # Most hosts have the same files, so each comparison is made once.
        self._merged = functools.cache(lambda place, theirs, ours: place.merge(theirs, ours))
        self._compared: set[tuple[str, str]] = set()
        # Nodes whose GRES are not as some host has them.
        self.to_drain: set[str] = set()
        # The site's files to merge into, each with a path that was tried, and those that some host has.
        self.sought: dict[InstallLocation, str] = {}
        self.found: set[InstallLocation] = set()

    def plan(self, name: str, places: Places, survey: dict[str, Any]) -> Plan:
        node = self.rendering.fleet.nodes[name]
        try:
            edits = list(self._edits(node, places, survey))
            module_options.check_conflicts(node, survey["modprobe"], self.rendering)
        except GresgenError as error:
            return Plan(error=printable(f"{name}: {error}"))
        paths = {edit.path for edit in edits}
        live = not places.prefix
        plan = Plan(edits=edits, rebuild_initramfs=live and modprobe.PATH in paths)
        plan.reload_units = live and any(path.startswith(boot.UNITS) for path in paths)
        if live and node.hardware.gpus and node.hardware.settings.boot_unit:
            plan.force_modes = boot_conf.PATH in paths
            plan.run_boot = bool(paths.intersection(NODE_PATHS)) or _gpus_need_preparing(node, survey["links"])
        if paths.difference(NODE_PATHS):
            plan.needs += ["drain", "restart"] if name in self.to_drain else ["restart"]
        if module_options.needs_reboot(node, survey["own"].get(modprobe.PATH), modprobe.PATH in paths):
            plan.needs.append("reboot")
        return plan

    def _edits(self, node: Node, places: Places, survey: dict[str, Any]) -> Iterator[Edit]:
        """Ordered for a killed run: no new map vouches for an old gres.conf, and no unit lacks a file."""
        for file in self._fleet_files[node.name]:
            if file.place and (where := places.path(file.place)):
                if file.place.merge:
                    yield from self._shared(where, file.place, file.text, survey["shared"][where])
                else:
                    yield from self._own(where, file, survey["own"].get(where))
        own = {file.path: file for file in self.rendering.node_files.get(node.name, ())}
        for path, file in own.items():
            yield from self._own(path, file, survey["own"].get(path))
        for path in reversed(NODE_PATHS):
            if path not in own and (state := survey["own"].get(path)) and state["ours"]:
                yield Edit(path, None, state["digest"])

    def _own(self, path: str, file: File, state: dict[str, Any] | None) -> Iterator[Edit]:
        edit = Edit(path, None, state["digest"] if state else None, file.mode)
        if state and state["digest"] == _digest(file.text):
            # A site may tighten the mode, but a program must run.
            if state["mode"] & 0o100 or not file.mode & 0o100:
                return
        elif state and not state["ours"] and not self.replace_foreign:
            raise GresgenError(
                f"{path}: gresgen did not write this file, so nothing was installed; to replace it and keep a "
                "backup, set gresgen_replace_foreign=true"
            )
        elif state:
            edit.backup = not state["ours"]
            if file.place in slurm.PLACES:
                self._compare_lines(path, state, file)
        edit.text = self.spool.keep_text(file.text)
        yield edit

    def _compare_lines(self, path: str, state: dict[str, Any], file: File) -> None:
        """Refuses to lose a node's lines, and notes whose change."""
        if (state["digest"], file.path) in self._compared:
            return
        before, after = lines_by_node(state["node_lines"]), gres_by_node(file.text)
        # Our own lines may go with a known node's settings. The site's may hold what we know nothing of.
        kept = self.rendering.fleet.nodes if state["ours"] else after
        if lost := {node for node in before.keys() - kept.keys() - set(self.retired) if node.upper() != "DEFAULT"}:
            how = "Use the facts directory of the earlier runs" if state["ours"] else "Move those lines to another file"
            raise GresgenError(
                f"{path} has lines for {hostlist.fold(lost)}, which would be lost, so nothing was installed. {how}, "
                "or collect those nodes too, or, if they are gone, run: gresgen retire --force FACTS_DIR NODES"
            )
        self.to_drain.update(changed_nodes(before, after) if state["ours"] else after)
        self._compared.add((state["digest"], file.path))

    def _shared(self, pattern: str, place: InstallLocation, ours: str, found: dict[str, str | None]) -> Iterator[Edit]:
        if len(found) > 1:
            raise GresgenError(f"{pattern} could be {' or '.join(sorted(found))}; set gresgen_lsf_cluster")
        self.sought.setdefault(place, pattern)
        for path, theirs in found.items():
            if theirs is None and not place.create:
                continue
            self.found.add(place)
            try:
                merged = self._merged(place, theirs or "", ours)
            except MergeError as error:
                raise GresgenError(f"{path}: {error}; nothing was installed") from error
            if merged != (theirs or ""):
                yield Edit(path, self.spool.keep_text(merged), None if theirs is None else _digest(theirs))


def _gpus_need_preparing(node: Node, links: dict[str, str]) -> bool:
    gpus, settings = node.hardware.gpus, node.hardware.settings
    if links != {gpu.stable_path: gpu.kernel_path for gpu in gpus if gpu.kernel_path}:
        return True
    if any(SCHEDULERS[name].sets_modes_per_job for name in settings.targets):
        # The modes that they have now are their jobs'.
        return False
    return any(
        gpu.wanted_mode not in (None, card.compute_mode)
        or settings.persistence_mode not in (None, card.persistence_mode)
        for gpu, card in zip(node.hardware.nvidia_gpus, node.gpu_facts, strict=False)
    )
