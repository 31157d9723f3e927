"""The result of a run. schemas/verify.schema.json is made from these types. All of its text is printable."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Outcome = Literal["right", "wrong", "not checked", "does not apply"]
Verdict = Literal["right", "wrong", "partly checked", "not checked"]


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    outcome: Outcome
    detail: str = ""


class Checks(Struct, frozen=True, forbid_unknown_fields=True):
    card: Annotated[Check, Meta(description="The job's device 0 is the card that Slurm meant.")]
    type: Annotated[Check, Meta(description="That card has the Type that the job asked for.")]
    alone: Annotated[Check, Meta(description="No other job got it.")]
    cores: Annotated[Check, Meta(description="The job's cores are near it.")]
    confined: Annotated[Check, Meta(description="The other cards are closed, where the site confines jobs.")]
    whole_node: Annotated[Check, Meta(description="In a job with all GPUs, it has the place that Slurm gives it.")]


class GpuReport(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    index: Annotated[int, Meta(description="Slurm's GRES index.")]
    type: str | None
    meant: Annotated[str | None, Meta(description="The PCI address of the card that Slurm meant.")]
    got: Annotated[str | None, Meta(description="The PCI address of the job's device 0.")]
    model: str | None
    job: str | None
    cpus: Annotated[str | None, Meta(description="Linux's numbers of the job's CPUs.")]
    checks: Checks


class NodeReport(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    node: str
    verdict: Verdict
    same_kind: Annotated[str, Meta(description="A host list of the nodes of its kind. They were not checked.")] = ""
    notes: list[str] = []
    gpus: list[GpuReport] = []


class VerifyReport(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What gresgen verify found."""

    format: Literal[1]
    exit_status: Annotated[Literal[0, 1, 2], Meta(description="0: every node is right. 1: one is wrong. 2: neither.")]
    nodes: list[NodeReport]


def report_of(nodes: list[NodeReport]) -> VerifyReport:
    verdicts = {node.verdict for node in nodes}
    status: Literal[0, 1, 2] = 1 if "wrong" in verdicts else 0 if verdicts == {"right"} else 2
    return VerifyReport(format=1, exit_status=status, nodes=nodes)


def right() -> Check:
    return Check("right")


def wrong(detail: str) -> Check:
    return Check("wrong", detail)


def not_checked(detail: str) -> Check:
    return Check("not checked", detail)


def does_not_apply(detail: str = "") -> Check:
    return Check("does not apply", detail)
