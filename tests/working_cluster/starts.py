"""Sites that gresgen already manages, for a test to start from."""

import json
import shutil
from pathlib import Path

from tests.working_cluster.site import CONTROLLER, Site, gpu_node

# What release 0.1.0 stored and installed, in a play over gpu01, gpu02 and the controller.
SAMPLES = Path(__file__).with_name("installed-by-0.1.0")
_adopted = {}


def adopt(site, settings, **variables):
    """Hand a site over to gresgen. Of equal sites only the first is played, and the others get its result."""
    files = site.everything_installed()
    key = repr((site.machines, site.inventory_names, site.variables, list(site.hosts), files, settings, variables))
    if key not in _adopted:
        site.run(settings, replace_foreign=True, **variables)
        _adopted[key] = (
            shutil.copytree(site.folder / "roots", site.folder / "adopted", symlinks=True),
            site.stored_facts(),
        )
    roots, facts = _adopted[key]
    shutil.rmtree(site.folder / "roots")
    shutil.copytree(roots, site.folder / "roots", symlinks=True)
    site.use_facts(facts)
    return site


def installed_by_first_release(folder, sample, configless=False):
    """The site, and the settings that it was installed with."""
    site = Site(folder, gpu_node("gpu01"), gpu_node("gpu02", (3, 2, 1, 0)), configless=configless)
    site.write_slurm_files(None, None)
    for host in [CONTROLLER] if configless else site.machines:
        shutil.copytree(SAMPLES / sample / "every-host", site.root(host), dirs_exist_ok=True)
    for host in site.nodes:
        shutil.copytree(SAMPLES / sample / host, site.root(host), dirs_exist_ok=True)
    shutil.copytree(SAMPLES / sample / "facts", site.facts)
    settings = SAMPLES / sample / "settings.json"
    return site, json.loads(settings.read_text()) if settings.exists() else None
