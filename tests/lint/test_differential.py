"""Lint's verdict on seeded configurations equals that of real Slurm. `--cases=0-999` tries 1,000."""

import re

from tests.lint.configs import Config
from tests.lint.linting import lint, random_facts, verdict
from tests.rig.scenario import slurm_on
from tests.rig.slurm import version_of
from tests.rig.verdict import runtime_order, wrong_bindings
from tests.sampling import seeds
from tests.support import RELEASES, slurm_chroot


def real_verdict(slurm, config):
    state = slurm.start()
    if state != "idle":
        return state, slurm.reason[-300:]
    if slurm.devices() != [numbers for _, numbers in runtime_order(config.machine)]:
        return "misbound", slurm.devices()
    # A job may by luck land near a GPU whose affinity is lost.
    if config.sockets > 1 and re.search("invalid GRES core specification", slurm.log("slurmctld")):
        return "misbound", "the affinity is dropped"
    jobs, hold, affine = [], slurm.hold, config.claims_affinity()
    # Where the lines claim no affinity, far cores are the site's choice, and enforce-binding would use only socket 0.
    slurm.hold = lambda gres, *binding: jobs.append(hold(gres, *binding * affine)) or jobs[-1]
    problems = [problem for problem in wrong_bindings(slurm) if affine or "far GPU" not in problem]
    for job in filter(None, jobs):
        shown = slurm.run("scontrol", "-d", "show", "job", job.environment["SLURM_JOB_ID"]).stdout
        if re.search(r"IDX:(\d+)", shown)[1] != job.environment["CUDA_VISIBLE_DEVICES"]:
            problems.append("a job is told of another GPU than it got")
    return "misbound" if problems else "right", problems


@seeds(range(120), sample=36)
def test_lint_gives_real_slurms_verdict(seed, tmp_path, record_property):
    release = RELEASES[seed % len(RELEASES)]
    slurm_chroot(release)
    config = Config(seed, version_of(release))
    with slurm_on(config.machine, release) as slurm:
        slurm.node.path("/dev/gresgen").mkdir()
        for rank, gpu in enumerate(config.gpus):
            slurm.node.path(f"/dev/gresgen/gpu{rank}").symlink_to(f"../nvidia{gpu.minor}")
        slurm.configure(config.files(), "\n".join(config.extra))
        files = {path.name: path.read_bytes().decode() for path in slurm.etc.iterdir()}
        real, evidence = real_verdict(slurm, config)
    record_property("verdict", f"{slurm.version} {real}")
    findings = lint(tmp_path, files, slurm.version, [random_facts(config.machine_seed)])
    told = [slurm.version, [slip.__name__ for slip in config.slips], config.extra, evidence]
    told += [files["gres.conf"], files["nodes.conf"], *(f"{f.rule.id}: {f.message}" for f in findings)]
    # The rig has no CUDA, so it cannot show the order in which CUDA would number mixed models.
    findings = [finding for finding in findings if finding.rule.id != "mixed-models-unordered"]
    assert verdict(findings) == real, "\n".join(map(str, told))
