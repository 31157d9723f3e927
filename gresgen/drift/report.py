"""The result of a comparison. schemas/drift.schema.json is made from these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gresgen.drift.drift_kinds import DRIFT_KINDS, DriftAction


class FindingDetail(Struct, frozen=True):
    """What exactly changed, on some of a finding's nodes."""

    text: str
    nodes: tuple[str, ...]


class FileChange(Struct, frozen=True, omit_defaults=True):
    path: Annotated[str, Meta(description="Under render's output folder; an absolute path is a file on the node.")]
    diff: Annotated[str, Meta(description="On request, a unified diff for the finding's first node.")] | None = None


class DriftFinding(Struct, frozen=True):
    """One kind of change, on all nodes where it has the same consequences."""

    kind: Annotated[str, Meta(extra_json_schema={"enum": sorted(DRIFT_KINDS)})]
    title: str
    action: DriftAction
    matters: bool
    hostlist: str
    nodes: tuple[str, ...]
    details: tuple[FindingDetail, ...]
    effect: Annotated[str, Meta(description="What it does to jobs.")]
    advice: str
    files: tuple[FileChange, ...]
    files_if_accepted: Annotated[
        tuple[FileChange, ...], Meta(description="A fault changes no file. These change if it is accepted.")
    ]


class NodeCounts(Struct, frozen=True):
    """How many nodes are in each state. Each node is counted once."""

    matters: int
    harmless: int
    unchanged: int
    unknown: int


class DriftReport(Struct, frozen=True):
    """What `gresgen diff --format json` prints. Findings stand worst first."""

    format: Literal[1]
    matters: bool
    counts: NodeCounts
    findings: tuple[DriftFinding, ...]
    unknown: Annotated[tuple[str, ...], Meta(description="Nodes that could not be reached.")]
    silent_gpu_nodes: Annotated[
        tuple[str, ...], Meta(description="Those of them with GPUs that the playbook asked. They fail it.")
    ] = ()
    accepted_losses: Annotated[
        tuple[FindingDetail, ...], Meta(description="From the playbook: the accepted losses that still last.")
    ] = ()
