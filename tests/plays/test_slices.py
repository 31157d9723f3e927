"""Slices of one inventory, run at once, as AWX's job slicing runs them."""

import re

import ansible_runner

from tests.plays.harness import Cluster
from tests.sim import catalog


def fleet():
    return [catalog.no_gpus(), *(catalog.random_machine(seed, f"n{seed}") for seed in range(8))]


def without_history(files):
    """A record also lists the digests of the Slurm files that earlier runs made."""
    return {path: re.sub(rb'"slurm_files":\[.*?\]', b"", content) for path, content in files.items()}


def rendered_bytes(cluster):
    files = (path for name in ("out", "gresgen-facts") for path in (cluster.folder / name).rglob("*") if path.is_file())
    return {path.relative_to(cluster.folder): path.read_bytes() for path in files}


def test_slices_give_the_bytes_of_one_run(tmp_path):
    whole, sliced = Cluster(tmp_path / "whole", *fleet()), Cluster(tmp_path / "sliced", *fleet())
    whole.play(output_dir="out")
    inventory = sliced.inventory().read_text()
    runs = []
    for number in range(3):
        folder = tmp_path / f"slice{number}"
        (folder / "project").mkdir(parents=True)
        (folder / "project/site.yml").write_text("- import_playbook: gresgen.gpu.site\n")
        (folder / "inventory.json").write_text(inventory)
        runs.append(
            ansible_runner.run_async(
                private_data_dir=str(folder),
                playbook="site.yml",
                inventory=str(folder / "inventory.json"),
                limit=",".join(sorted(sliced.hosts)[number::3]),
                extravars={"gresgen_facts_dir": str(sliced.facts), "gresgen_output_dir": str(sliced.folder / "out")},
                envvars=sliced.environment,
                quiet=True,
            )
        )
    for thread, runner in runs:
        thread.join()
        assert runner.status == "successful"
    assert without_history(rendered_bytes(sliced)) == without_history(rendered_bytes(whole))
    # A slice that ended first has not seen the others' nodes; one more run brings it up to date.
    sliced.play()
    assert without_history(sliced.snapshot()) == without_history(whole.snapshot())
