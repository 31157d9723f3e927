"""Our own output lints clean, in memory and on disk, and a broken template is refused."""

import functools

import pytest

from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.output import all_files
from gresgen.render import check_output, render
from gresgen.settings.site import Site
from gresgen.targets import slurm
from gresgen.targets.rendering import Rendering
from gresgen.targets.table import TARGETS
from gresgen.util.files import TEMPLATES
from tests.lint.cases import two_vendors
from tests.lint.linting import lint, random_facts
from tests.sampling import layouts
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import REPOSITORY, facts_of


def uneven():
    return Machine("n1", Cpus(offline=frozenset({1, 9})), [Gpu(at(1), 1, numa=1), Gpu(at(2), 0, numa=0)])


def hybrid():
    return Machine("n1", Cpus(sockets=1, cores_per_numa=8, threads=1, efficiency=frozenset({6, 7})), [Gpu(at(1), 0)])


def partitioned():
    return catalog.amd_four(partitions=4)


MACHINES = [*catalog.FIELD_MACHINES, catalog.switched, catalog.partly_mig, catalog.amd_four, partitioned]
MACHINES += [two_vendors, uneven, hybrid]
OTHER_GRES = [{"name": "Scratch", "count": "10G"}, {"name": "nic", "type": "ib", "file": "/dev/ib[0-1]"}]
SETTINGS = [
    {"targets": ["slurm", "torque", "lsf"], "nvlink": "disabled", "nvlink_bandwidth": "half"},
    {"targets": ["lsf"], "lsf": {"elim": True}},
    {"withhold": [at(1), at(3)], "slurm": {"shards": {"per_gpu": 2}}},
    {"withhold": ["*A100*"], "slurm": {"cores": False}},
    {"compute_mode": "exclusive_process", "slurm": {"mps": {"memory_mib": 1024}}},
    {"slurm": {"sockets": "numa", "cross_check": True}},
    {"slurm": {"cross_check": True, "shards": {"memory_mib": 1024}}},
    {"slurm": {"sockets": "l3", "device_paths": "stable", "allow_ecores": True}},
    {"slurm": {"interleaved_types": "autodetect", "gres": OTHER_GRES}},
    {"slurm": {"interleaved_types": "constrained", "mig": "static", "node_parameters": {"Features": "a,b"}}},
]


@functools.cache
def facts(machine):
    return facts_of(machine()) if callable(machine) else random_facts(machine)


def renderings(machine):
    """Each rendering that the targets do not refuse."""
    for version in (None, "20.11", "22.05", "24.11"):
        for settings in SETTINGS:
            site = Site(settings | {"slurm": settings.get("slurm", {}) | {"version": version}})
            try:
                yield version, render([facts(machine)], site)
            except GresgenError as error:
                assert "the output has errors" not in str(error)


@layouts("machine", range(16), sample=3, always=MACHINES)
def test_our_output_is_clean(machine, tmp_path):
    tried = 0
    for tried, (version, rendering) in enumerate(renderings(machine), 1):
        check_output(rendering)
        files = {
            path: file.text
            for path, file in all_files(rendering)
            if not path.startswith("nodes/") or "modprobe" in path
        }
        # Lint is given neither the settings nor cgroup.conf here, so it warns of what needs confined jobs.
        expected = (
            {"vendor-unlisted", "mig-static"}
            if rendering.fleet.site.settings.slurm.is_constrained
            else {"vendor-unlisted"}
        )
        # AutoDetect allows only the true Links=.
        expected |= {"links-place-badly"} if "AutoDetect=nvml" in files.get("slurm/gres.conf", "") else set()
        for fleet in ([], [facts(machine)]):
            found = [f for f in lint(tmp_path / str(tried), files, version, fleet) if f.rule.id not in expected]
            assert [f"{f.rule.id}: {f.message}" for f in found] == [], (version, files)
    assert tried > 10


def test_a_template_that_sorts_the_lines_is_refused(tmp_path):
    template = (REPOSITORY / TEMPLATES / "slurm/gres.conf.j2").read_text().replace("in lines", "in lines | sort")
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/gres.conf.j2").write_text(template)

    def rendering(**settings):
        made = Rendering(
            normalize([facts(catalog.reversed_minors)], Site({"templates": str(tmp_path), **settings})), TARGETS
        )
        slurm.render(made)
        return made

    with pytest.raises(
        GresgenError, match=r"slurm/gres.conf:\d+: reversed01: Slurm's order is nvidia0 .*\[gpu-order\]"
    ):
        check_output(rendering())
    check_output(rendering(lint={"ignore": ["gpu-order"]}))
    with pytest.raises(GresgenError, match=r"lint\.ignore: there is no rule gpu-ordre; did you mean gpu-order"):
        check_output(rendering(lint={"ignore": ["gpu-ordre"]}))


@pytest.mark.parametrize(
    ("machine", "settings", "warned"),
    [
        (catalog.lsf_exclusive, {"slurm": {"shards": {"per_gpu": 2}}}, "lsf01: slurm.shards is set"),
        (catalog.four_v100, {"mps_daemon": True}, "volta01: mps_daemon is set"),
    ],
)
def test_settings_that_clash_with_the_mode_in_the_facts_are_warned_of(machine, settings, warned):
    rendering = Rendering(normalize([facts(machine)], Site(settings)), TARGETS)
    check_output(rendering)
    assert [warning[: len(warned)] for warning in rendering.warnings()] == [warned]
