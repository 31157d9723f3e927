"""The agent's steps that every play runs, and that only read a host."""

from typing import Any, Dict, List, Optional

from gresgen.node.agent import survey
from gresgen.node.shared.slurm_host import processes_named
from gresgen.node.shared.sysroot import Sysroot


def look(request: Dict[str, Any]) -> Dict[str, Any]:
    hostname = Sysroot(request["sysroot"]).text("/proc/sys/kernel/hostname")
    reply = {"observation": observe(request), "hostname": hostname or None}
    if request["watch"]:
        found = survey.survey(request["watch"], request["sysroot"])
        found["openpbs"] = _survey_openpbs(request["watch"], request["timeout"])
        reply.update(texts=found.pop("texts"), survey=found, service=_survey_service(request["watch"], found))
    return reply


def _survey_service(watch: Dict[str, Any], found: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    """None where nothing of Slurm's runs, so that such a host need not compile the rest."""
    if watch["root"] or not (found["slurmd"] or any(processes_named(Sysroot(), "slurmctld", "slurmstepd"))):
        return None
    from gresgen.node.agent import in_service

    return in_service.survey(watch["slurm_folder"])


def _survey_openpbs(watch: Dict[str, Any], timeout: float) -> Optional[Dict[str, Any]]:
    if watch["openpbs_vnodes"] is None:
        return None
    from gresgen.node.agent import openpbs

    return openpbs.survey(watch["root"], watch["openpbs_vnodes"], timeout)


def observe(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.probe.main import probe

    try:
        return probe(request["sysroot"], request["timeout"])
    except ValueError as error:
        raise ValueError(f"{request['sysroot']}: {error}") from error


def read(request: Dict[str, Any]) -> List[str]:
    return survey.read_texts(request["root"], request["paths"])


STEPS = {step.__name__: step for step in (look, read)}
