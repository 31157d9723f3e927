"""Choose the settings for one class of nodes, by trying them."""

from typing import Literal, NamedTuple

import msgspec

from gresgen.adopt.cards import offered_cards
from gresgen.adopt.choices import NODE_LINES, SettingChoice, SettingChoices, candidates, node_parameters, settings_of
from gresgen.errors import GresgenError
from gresgen.plan.job_order import has_other_type_order, is_mended_by_prolog
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.node_class import NodeClass, errors_of
from gresgen.plan.trial import Trial, keeps_own_lines, try_settings
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site

# The settings under `slurm` that adopt derives. A later rack's override resets those that it does not need.
DERIVED_KEYS = (
    *("typed", "flags", "sockets", "allow_ecores", "cores", "autodetect", "cross_check"),
    *("mig", "interleaved_types", "constrain_devices", "shards", "mps", "gres"),
)
# kept: only the binding changes. left alone: it works, and keeps its own lines. held: a play refuses to change it.
AdoptResult = Literal["kept", "left alone", "held"]


class Decision(NamedTuple):
    nodes: NodeClass
    outcome: AdoptResult
    choices: SettingChoices
    trial: Trial
    # Whether gresgen writes their node lines from now on.
    is_moved: bool = False

    @property
    def cause(self) -> str:
        """What could not be kept."""
        lost = "; ".join(change.text for change in self.trial.losses)
        return self.trial.failure or lost or "its node line counts CPUs otherwise than the hardware, so Cores= would go"


def leave_alone(why: str) -> SettingChoices:
    return {("targets",): SettingChoice([], why, suits_fleet=False)}


def decide(nodes: NodeClass) -> Decision:
    """The first settings that keep all. Without any, nodes that work stay as they are, and the others are held."""
    works_today = all(map(is_mended_by_prolog, errors_of(nodes.node)))
    cards = offered_cards(nodes)
    if not cards:
        counts = f"Gres= counts {nodes.node.configured_count('gpu')} GPUs and the facts have {len(nodes.hardware.gpus)}"
        trial = Trial(failure=f"{nodes.line.place}: {counts}, and no line says which")
        return _without_settings_that_keep_all([Decision(nodes, "held", {}, trial)], works_today)
    tried = []
    for choices in candidates(nodes, cards):
        trial = _try(nodes, choices)
        if trial.keeps_all and not (works_today and trial.loses_cores):
            return Decision(nodes, "kept", choices | _note_of_edit(nodes, trial), trial)
        tried.append(Decision(nodes, "held", choices, trial))
    return _without_settings_that_keep_all(tried, works_today)


def _without_settings_that_keep_all(tried: list[Decision], works_today: bool) -> Decision:
    if works_today:
        why = "These nodes work, and gresgen cannot write the same, so they keep their lines."
        # New Cores= is never the cause, since a setting leaves it out.
        trials = (
            each.trial for each in tried if all(change.kind is not ChangeKind.CORES for change in each.trial.losses)
        )
        return Decision(tried[0].nodes, "left alone", leave_alone(why), next(trials, tried[0].trial))
    return min(tried, key=lambda decision: (bool(decision.trial.failure), len(decision.trial.losses)))


def _note_of_edit(nodes: NodeClass, trial: Trial) -> SettingChoices:
    written = nodes.parameters["gres"]
    if not has_other_type_order(written, trial.new_gres or written):
        return {}
    why = "Your Gres= as it was. gresgen.gpu.remove checks that you have taken the edit back."
    return {("slurm", "gres_before_adopt"): SettingChoice(written, why, suits_fleet=False)}


def decide_beside(existing: Site, nodes: NodeClass) -> Decision:
    """The choices are those that the existing settings lack, and those that undo what they say for other nodes."""
    trial = try_settings(nodes, existing)
    if trial.keeps_all and not trial.loses_cores:
        return Decision(nodes, "kept", {}, trial)
    decision = decide(nodes)
    if decision.outcome == "left alone":
        return decision
    usual = msgspec.to_builtins(NodeSettings().slurm)
    choices: SettingChoices = {
        ("slurm", key): SettingChoice(usual[key], "Unlike the other nodes.") for key in DERIVED_KEYS
    }
    choices |= {NODE_LINES: SettingChoice("site", "Their node lines stay where they are.")} | decision.choices
    lacking = {path: each for path, each in choices.items() if not _is_said(nodes.hardware.settings, path, each.value)}
    return decision._replace(choices=lacking)


def _is_said(settings: NodeSettings, path: tuple[str, ...], value: object) -> bool:
    if path[0] == "slurm":
        has = msgspec.to_builtins(getattr(settings.slurm, path[1]))
        return bool(has == (tuple(value) if isinstance(value, list) else value))
    return path[0] == "types" and settings.types.get(path[1]) == value


def checked(decision: Decision, settings: Site, includes_nodes_conf: bool) -> Decision:
    """Try the folded settings, and hold the nodes for which they do not keep what their own choices did."""
    if decision.outcome != "kept":
        return decision
    if keeps_own_lines(decision.nodes, settings):
        return decision._replace(trial=Trial())
    trial = try_settings(decision.nodes, settings, with_our_line=decision.is_moved and includes_nodes_conf)
    return decision._replace(trial=trial, outcome="kept" if trial.keeps_all else "held")


def with_our_node_line(decision: Decision, nodes_conf: str | None) -> Decision:
    """Let gresgen write these nodes' lines if they then say the same.

    `nodes_conf` is that file's path if slurm.conf includes it. Our line then comes together with our gres.conf.
    """
    if decision.outcome == "left alone":
        return decision
    obstacle = None
    if nodes_conf not in (None, decision.nodes.line.place.source.path):
        obstacle = "slurm.conf includes nodes.conf already. Move them into that file yourself, and adopt anew"
    if not obstacle and decision.outcome == "kept":
        choices = decision.choices | node_parameters(decision.nodes)
        trial = _try(decision.nodes, choices, with_our_line=True)
        if trial.keeps_all:
            return decision._replace(choices=choices, trial=trial if nodes_conf else decision.trial, is_moved=True)
        obstacle = f"gresgen's line would not say the same: {decision._replace(trial=trial).cause}"
    stays = SettingChoice("site", f"Their node lines stay yours, because {obstacle or 'they are held back'}.", False)
    return decision._replace(choices=decision.choices | {NODE_LINES: stays})


def _try(nodes: NodeClass, choices: SettingChoices, with_our_line: bool = False) -> Trial:
    settings = settings_of(choices)
    if version := nodes.hardware.settings.slurm.version:
        settings.setdefault("slurm", {})["version"] = version
    try:
        return try_settings(nodes, Site(settings, "the settings cannot say it"), with_our_line)
    except GresgenError as error:
        return Trial(failure=str(error))
