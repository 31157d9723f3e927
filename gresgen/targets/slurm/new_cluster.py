"""The lines of slurm.conf and cgroup.conf that GPUs need, as files for a new cluster to copy from."""

from gresgen.common.ownership import MARK
from gresgen.common.slurm_releases import SOCKET_PARAMETERS, Since, SlurmRelease
from gresgen.normalize.cores import slurm_cores
from gresgen.normalize.model import Fleet, Hardware, SocketKind
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.slurm.devices import WITHHELD
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.task_prolog import PROLOG

# Under these names, neither Slurm nor lint takes them for the whole files.
SLURM_CONF, CGROUP_CONF = "slurm/slurm.conf.example", "slurm/cgroup.conf.example"
# A copy that kept the mark would count as gresgen's file.
HEADER = f"# {MARK}, for you to copy from. Leave this first line out of your own file."


def add_examples(rendering: Rendering) -> None:
    fleet, layouts = rendering.fleet, lay_out_fleet(rendering.fleet)
    release, (parameters, suits_all) = _oldest_release(fleet), slurmd_parameters(fleet)
    slurm_conf = rendering.text(
        SLURM_CONF,
        header=HEADER,
        slurmd_parameters=parameters,
        parameters_suit_all=suits_all,
        task_prolog=fleet.site.placed(PROLOG) if fleet.site.settings.asks_for("task_prolog") else None,
        has_blocks=any(file.path == "slurm/topology.conf" for file in rendering.files),
        tres=_tres({entry for layout in layouts.values() for entry in layout.gres}),
        offers_dynamic_nodes=release.slurmd_has(Since.DYNAMIC_NODES)
        and any(hardware.settings.slurm.node_local for hardware in layouts),
    )
    cgroup_conf = rendering.text(CGROUP_CONF, header=HEADER, has_cgroup_v2=release.slurmd_has(Since.CGROUP_V2))
    rendering.files_to_copy += [File(SLURM_CONF, slurm_conf), File(CGROUP_CONF, cgroup_conf)]


def _oldest_release(fleet: Fleet) -> SlurmRelease:
    """Every daemon reads these lines, so the oldest decides."""
    return fleet.slurm_releases.of_node(fleet.slurm_releases.oldest or fleet.site.settings.slurm.version)


def slurmd_parameters(fleet: Fleet) -> tuple[list[str], bool]:
    """The SlurmdParameters that some node needs, and whether every node's lines stay right under them."""
    classes, release = lay_out_fleet(fleet), _oldest_release(fleet)
    asked = {_counting(hardware, release) for hardware in classes}
    kinds: tuple[SocketKind, ...] = ("l3", "numa")
    sockets: SocketKind = next((kind for kind in kinds if any(kind == each for each, _ in asked)), "package")
    ecores = any(each for _, each in asked)
    parameters = [SOCKET_PARAMETERS[sockets][0]] if sockets in SOCKET_PARAMETERS else []
    if ecores and not release.counts_efficiency_cores(allow_ecores=False):
        parameters.append("allow_ecores")
    suits_all = len(asked) < 2 or all(
        _shape(hardware, sockets, ecores) == _shape(hardware, *_counting(hardware, release)) for hardware in classes
    )
    return parameters, suits_all


def _counting(hardware: Hardware, release: SlurmRelease) -> tuple[SocketKind, bool]:
    return hardware.settings.slurm.sockets, release.counts_efficiency_cores(hardware.settings.slurm.allow_ecores)


def _shape(hardware: Hardware, sockets: SocketKind, ecores: bool) -> tuple[int, int] | None:
    if hardware.topology is None:
        return None
    counted = slurm_cores(hardware.topology, sockets, ecores)
    return counted.sockets, counted.cores_per_socket


def _tres(gres_entries: set[str]) -> list[str]:
    """Each GRES and each of its Types, from entries such as gpu:a100:4. Slurm compares them in any letter case."""
    names = {"gpu"}
    for entry in gres_entries:
        name, *types = (field for field in entry.split(":")[:-1] if field not in ("no_consume", WITHHELD))
        names |= {name, *(f"{name}:{each}" for each in types)}
    spellings = {name.lower(): name for name in sorted(names)}
    return [f"gres/{name}" for _, name in sorted(spellings.items())]
