"""The tree for node images, as `gresgen render` writes it."""

import re

import pytest
from msgspec.structs import replace

from gresgen.common import boot_conf, gpu_map, image_tree
from gresgen.errors import GresgenError
from gresgen.facts.store import read_all
from gresgen.render import render
from gresgen.settings.site import Site
from gresgen.targets import modprobe
from gresgen.targets.image import TREE
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.audit.sites import V100, node
from tests.sim.catalog import no_gpus
from tests.support import REPOSITORY, facts_of, gresgen, rendered, write_facts

IMAGE = {"image": True}


@pytest.fixture(scope="module")
def fleet():
    machines = (node("n1"), node("n2", minors=(0, 1)), node("v1", models=(V100, V100)), no_gpus())
    return [facts_of(machine) for machine in machines]


def tree_of(fleet, settings):
    files = rendered(fleet, settings).items()
    return {path.removeprefix(TREE): text for path, text in files if path.startswith(TREE)}


def test_the_tree_has_the_programs_once_and_a_folder_for_each_kind(fleet):
    tree = tree_of(fleet, IMAGE)
    kinds = image_tree.kinds_by_node(tree[image_tree.TABLE])
    assert kinds.keys() == {"n1", "n2", "v1"} and kinds["n1"] == kinds["n2"] != kinds["v1"]
    own = {image_tree.path_for_kind(kind, path) for kind in kinds.values() for path in (gpu_map.PATH, boot_conf.PATH)}
    assert {path for path in tree if path.startswith("/etc/gresgen/")} == {image_tree.TABLE, *own}
    assert {boot_conf.PROGRAM, PROLOG} <= tree.keys() and not any(path.startswith("/etc/profile.d") for path in tree)


def test_the_tree_of_the_examples_has_no_uuid_and_no_minor():
    tree = tree_of(read_all(REPOSITORY / "examples/facts").values(), IMAGE)
    data = "".join(text for path, text in tree.items() if path.startswith("/etc/"))
    assert "File=/dev/gresgen/gpu0" in data and not re.search(r"GPU-[0-9a-f]{8}|/dev/nvidia[0-9]", data)


def test_other_cards_minors_or_device_paths_leave_the_tree_as_it_is(fleet):
    n1, n2, *others = fleet
    exchanged = [replace(n1, node="n2"), replace(n2, node="n1"), *others]
    assert rendered(exchanged, IMAGE)["slurm/gres.conf"] != rendered(fleet, IMAGE)["slurm/gres.conf"]
    assert tree_of(exchanged, IMAGE | {"slurm": {"device_paths": "stable"}}) == tree_of(fleet, IMAGE)


def test_without_programs_the_tree_has_only_what_a_setting_needs_and_the_prolog(fleet):
    assert tree_of(fleet, IMAGE | {"node_programs": False}).keys() == {image_tree.TABLE, PROLOG}
    for needing in ({"node_programs": ["bind"]}, {"node_programs": False, "persistence_mode": True}):
        assert boot_conf.PROGRAM in tree_of(fleet, IMAGE | needing)


def test_module_options_are_in_the_tree_only_if_every_node_with_such_gpus_has_the_same(fleet):
    assert "NVreg_NvLinkDisable=1" in tree_of(fleet, IMAGE | {"nvlink": "disabled"})[modprobe.PATH]
    for others in ({}, {"nvlink": "enabled"}):
        settings = IMAGE | others | {"overrides": [{"nodes": "v1", "nvlink": "disabled"}]}
        assert modprobe.PATH not in tree_of(fleet, settings)
        assert f"nodes/v1{modprobe.PATH}" in rendered(fleet, settings)
        assert f"{modprobe.PATH} is not the same on all nodes" in "".join(render(fleet, Site(settings)).warnings())


@pytest.mark.parametrize("needing", [{"mps_daemon": True}, {"targets": ["torque"], "torque": {"version": "4.2.10"}}])
def test_what_needs_minors_or_uuids_is_refused(fleet, needing):
    with pytest.raises(GresgenError, match="an image has no minors and no UUIDs"):
        render(fleet, Site(IMAGE | needing))


def test_the_command_keeps_the_folder_in_step(fleet, tmp_path):
    write_facts(tmp_path / "facts", fleet)

    def kinds_after_render(settings, *options):
        (tmp_path / "gresgen.yml").write_text(settings)
        gresgen("render", "facts", "-o", "out", "-c", "gresgen.yml", *options, cwd=tmp_path)
        return len(list((tmp_path / "out").glob(f"{TREE}{image_tree.FOLDER}/*/gpu.map")))

    assert kinds_after_render("image: true") == kinds_after_render("image: true", "--only", "slurm") == 2
    assert (tmp_path / f"out/{TREE}{boot_conf.PROGRAM}").stat().st_mode & 0o777 == 0o755
    assert kinds_after_render("overrides: [{nodes: v1, image: true}]") == 1
    assert kinds_after_render("{}") == 0 and not (tmp_path / "out/image").exists()


def test_a_torque_node_without_the_hook_relies_on_no_minors_and_can_have_an_image(fleet):
    settings = {"targets": ["torque"], "torque": {"translate": False}}
    assert "relies_on minor" not in rendered(fleet, settings)[f"nodes/n1{boot_conf.PATH}"]
    assert boot_conf.PROGRAM in tree_of(fleet, IMAGE | settings)
