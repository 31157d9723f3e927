"""The note that an install leaves beside a running slurmd, and the copies of Slurm's files that such a note has.

It is made from the survey and not on the host, because another host may have replaced a shared file by then.
"""

from collections.abc import Iterable
from typing import Any

from gresgen.deploy.hosts.run_state import Inspection, RunState
from gresgen.node.agent.loaded import FOLDER
from gresgen.node.shared.slurm_host import CONFIGLESS_CACHE
from gresgen.plan.loaded import LoadedFiles
from gresgen.plan.state.host import SlurmRole
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import Edit, Survey
from gresgen.targets import slurm


def note_for(state: RunState, inspection: Inspection, edits: Iterable[Edit], is_loaded: bool) -> dict[str, Any] | None:
    """The arguments of the agent's loaded_note.write(). None if the edits replace nothing that a slurmd has read."""
    survey = inspection.after or inspection.before
    if survey.slurmd is None or all(edit.path not in survey.slurm_paths for edit in edits):
        return None
    return note_of_present_files(state, inspection, is_loaded)


def note_of_present_files(state: RunState, inspection: Inspection, is_loaded: bool) -> dict[str, Any]:
    """`is_loaded` says that slurmd is known to have this node's present lines."""
    survey = inspection.after or inspection.before
    assert survey.slurmd, "only a running slurmd has read files"
    own = (path for path in survey.slurm_paths if path in survey.files and not path.startswith(CONFIGLESS_CACHE))
    present, replaced = {path: survey.files[path].digest for path in own}, _replaced(survey)
    index = {
        "reading": survey.slurmd.reading,
        "replaced": replaced if present in replaced else [*replaced, present],
        "is_sure": is_loaded or _is_sure(inspection, survey),
    }
    lacking = (digest for digest in present.values() if not _has_copy(survey, digest))
    return {"index": index, "texts": {digest: state.text(digest) for digest in lacking}}


def loaded_files(state: RunState, inspection: Inspection, role: SlurmRole) -> LoadedFiles | None:
    """What the host's slurmd had read when the run began. None if none runs."""
    survey, installed = inspection.before, role.next_read
    if survey.slurmd is None or installed is None:
        return None
    if role.last_read and role.last_read.folder == CONFIGLESS_CACHE:
        # `slurmd -G` fetches the files too, and no daemon reads them then.
        is_sure = role.last_read.gres_path not in survey.slurmd.changed_since
        return LoadedFiles((_as_sent(installed, role.last_read),), is_sure, is_sent=True)

    def as_copies(noted: list[dict[str, str]]) -> tuple[SlurmCopy, ...]:
        texts = ({path: state.text(key) for path, key in files.items()} for files in noted)
        return tuple(installed.with_texts(dict.fromkeys(installed.texts) | each) for each in texts)

    is_sure = _is_sure(inspection, survey)
    earlier = _noted(survey) if survey.slurmd.was_reconfigured and survey.slurmd.is_sure and not is_sure else []
    return LoadedFiles(as_copies(_replaced(survey)) or (installed,), is_sure, False, as_copies(earlier))


def _as_sent(installed: SlurmCopy, sent: SlurmCopy) -> SlurmCopy:
    """The controller's files, with those that it last sent in their places. Old releases send no included file."""
    texts = {installed.folder + path.removeprefix(sent.folder): text for path, text in sent.texts.items()}
    known = {path: text for path, text in texts.items() if text or path in installed.texts}
    return installed.with_texts({installed.gres_path: None} | known)


def _has_copy(survey: Survey, digest: str) -> bool:
    copy = survey.files.get(f"{FOLDER}/{digest}")
    return copy is not None and copy.digest == digest


def _replaced(survey: Survey) -> list[dict[str, str]]:
    """The sets of files that plays have replaced since slurmd's last reading."""
    return [] if survey.slurmd and survey.slurmd.was_reconfigured else _noted(survey)


def _noted(survey: Survey) -> list[dict[str, str]]:
    """The sets of files in the host's note, if it still has each copy."""
    replaced = survey.slurmd.replaced if survey.slurmd else []
    return replaced if all(_has_copy(survey, digest) for files in replaced for digest in files.values()) else []


def _is_sure(inspection: Inspection, survey: Survey) -> bool:
    """Whether slurmd has read the first files of the note, or without a note the present ones."""
    assert survey.slurmd, "only a running slurmd has read files"
    if _replaced(survey):
        return survey.slurmd.is_sure
    paths = inspection.paths
    return {f"{paths.slurm_folder}/gres.conf", paths.path(slurm.NODES_CONF)}.isdisjoint(survey.slurmd.changed_since)
