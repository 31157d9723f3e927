"""What the Ansible plugins call."""

from gresgen.deploy.adopt import adopt_site
from gresgen.deploy.audit import audit_cluster
from gresgen.deploy.collect import collect_host
from gresgen.deploy.compute_mode import set_modes
from gresgen.deploy.drift import check_drift
from gresgen.deploy.fleet_step import store_render_and_plan
from gresgen.deploy.install import install_ahead, install_host
from gresgen.deploy.options import PlayHosts
from gresgen.deploy.remote import prepare_agent
from gresgen.deploy.remove import plan_removal, remove_ahead, remove_from_host, survey_removal
from gresgen.deploy.run_state import RunState

__all__ = [
    "PlayHosts",
    "RunState",
    "adopt_site",
    "audit_cluster",
    "check_drift",
    "collect_host",
    "install_ahead",
    "install_host",
    "plan_removal",
    "prepare_agent",
    "remove_ahead",
    "remove_from_host",
    "set_modes",
    "store_render_and_plan",
    "survey_removal",
]
