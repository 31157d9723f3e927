"""What the action plugins call."""

from gresgen.deploy.hosts.collect import collect_host
from gresgen.deploy.hosts.compute_mode import set_modes
from gresgen.deploy.hosts.install import install_ahead, install_host
from gresgen.deploy.hosts.remote import prepare_agent
from gresgen.deploy.hosts.remove import remove_ahead, remove_from_host, survey_removal
from gresgen.deploy.hosts.rollout import take_turn
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.plays.adopt import adopt_site
from gresgen.deploy.plays.audit import audit_cluster
from gresgen.deploy.plays.collect import store_facts
from gresgen.deploy.plays.drift import check_drift
from gresgen.deploy.plays.remove import prepare_removal
from gresgen.deploy.plays.rollout import roll_out
from gresgen.deploy.plays.site import prepare_install
from gresgen.errors import GresgenError
from gresgen.holds import HoldError
from gresgen.plan.state.host import PlayHosts

__all__ = [
    "GresgenError",
    "HoldError",
    "PlayHosts",
    "RunState",
    "adopt_site",
    "audit_cluster",
    "check_drift",
    "collect_host",
    "install_ahead",
    "install_host",
    "prepare_agent",
    "prepare_install",
    "prepare_removal",
    "remove_ahead",
    "remove_from_host",
    "roll_out",
    "set_modes",
    "store_facts",
    "survey_removal",
    "take_turn",
]
