"""Choose the settings for one class of nodes, by trying them."""

from typing import Literal, NamedTuple

from gresgen.adopt.cards import offered_cards
from gresgen.adopt.choices import NODE_LINES, Choice, Choices, candidates, node_parameters, settings_of
from gresgen.adopt.node_class import NodeClass, errors_of
from gresgen.adopt.trial import Trial, try_settings
from gresgen.errors import GresgenError
from gresgen.plan.job_order import has_other_type_order, is_mended_by_prolog
from gresgen.plan.kinds import Kind
from gresgen.settings.site import Site

# kept: only the binding changes. left alone: it works, and keeps its own lines. held: a play refuses to change it.
Outcome = Literal["kept", "left alone", "held"]


class Decision(NamedTuple):
    nodes: NodeClass
    outcome: Outcome
    choices: Choices
    trial: Trial
    # Whether gresgen writes their node lines from now on.
    is_moved: bool = False

    @property
    def cause(self) -> str:
        """What could not be kept."""
        lost = "; ".join(change.text for change in self.trial.losses)
        return self.trial.failure or lost or "its node line counts CPUs otherwise than the hardware, so Cores= would go"


def leave_alone(why: str) -> Choices:
    return {("targets",): Choice([], why, suits_fleet=False)}


def decide(nodes: NodeClass) -> Decision:
    """The first settings that keep all. Without any, nodes that work stay as they are, and the others are held."""
    works_today = all(map(is_mended_by_prolog, errors_of(nodes.node)))
    cards = offered_cards(nodes)
    tried = []
    for choices in candidates(nodes, cards) if cards else ():
        trial = _try(nodes, choices)
        if trial.keeps_all and not (works_today and trial.loses_cores):
            return Decision(nodes, "kept", choices | _note_of_edit(nodes, trial), trial)
        tried.append(Decision(nodes, "held", choices, trial))
    if not tried:
        counts = f"Gres= counts {nodes.node.configured_count('gpu')} GPUs and the facts have {len(nodes.hardware.gpus)}"
        tried = [Decision(nodes, "held", {}, Trial(failure=f"{nodes.line.place}: {counts}, and no line says which"))]
    if works_today:
        why = "These nodes work, and gresgen cannot write the same, so they keep their lines."
        # New Cores= is never the cause, since a setting leaves it out.
        trials = (each.trial for each in tried if all(change.kind is not Kind.CORES for change in each.trial.losses))
        return Decision(nodes, "left alone", leave_alone(why), next(trials, tried[0].trial))
    return min(tried, key=lambda decision: (bool(decision.trial.failure), len(decision.trial.losses)))


def _note_of_edit(nodes: NodeClass, trial: Trial) -> Choices:
    written = nodes.parameters["gres"]
    if not has_other_type_order(written, trial.new_gres or written):
        return {}
    why = "Your Gres= as it was. gresgen.gpu.remove checks that you have taken the edit back."
    return {("slurm", "gres_before_adopt"): Choice(written, why, suits_fleet=False)}


def with_our_node_line(decision: Decision, obstacle: str | None, at_once: bool) -> Decision:
    """Let gresgen write these nodes' lines if they then say the same.

    `obstacle` is a known reason against that. With `at_once`, Slurm never has the site's line beside our gres.conf.
    """
    if decision.outcome == "left alone":
        return decision
    if not obstacle and decision.outcome == "kept":
        choices = decision.choices | node_parameters(decision.nodes)
        trial = _try(decision.nodes, choices, with_our_line=True)
        if trial.keeps_all:
            return decision._replace(choices=choices, trial=trial if at_once else decision.trial, is_moved=True)
        obstacle = f"gresgen's line would not say the same: {decision._replace(trial=trial).cause}"
    stays = Choice("site", f"Their node lines stay yours, because {obstacle or 'they are held back'}.", False)
    return decision._replace(choices=decision.choices | {NODE_LINES: stays})


def _try(nodes: NodeClass, choices: Choices, with_our_line: bool = False) -> Trial:
    settings = settings_of(choices)
    if version := nodes.hardware.settings.slurm.version:
        settings.setdefault("slurm", {})["version"] = version
    try:
        return try_settings(nodes, Site(settings, "the settings cannot say it"), with_our_line)
    except GresgenError as error:
        return Trial(failure=str(error))
