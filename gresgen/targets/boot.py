"""The boot unit, which keeps the order true across boots, and the optional MPS daemon."""

from gresgen.bundle import program
from gresgen.common.boot_conf import PATH as CONF
from gresgen.common.boot_conf import PROGRAM
from gresgen.normalize.model import Hardware
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.targets.slurm.layout import Layout, lay_out_fleet

UNITS = "/etc/systemd/system"
BOOT_UNIT, MPS_UNIT = "gresgen-boot.service", "gresgen-mps.service"
DAEMONS = {"slurm": "slurmd.service", "torque": "pbs_mom.service", "lsf": "lsfd.service", "openpbs": "pbs.service"}
# These set a GPU's compute mode at each job's start.
PER_JOB_MODES = {"torque", "lsf"}


def _drop_in(unit: str) -> str:
    return f"{UNITS}/{unit}.d/gresgen.conf"


PLACES = ()
NODE_PATHS = (
    *(CONF, PROGRAM, f"{UNITS}/{BOOT_UNIT}", f"{UNITS}/{MPS_UNIT}"),
    *map(_drop_in, ["multi-user.target", *DAEMONS.values()]),
)


def render(rendering: Rendering) -> None:
    layouts = lay_out_fleet(rendering.fleet)
    daemons = list(DAEMONS.values())
    boot_program = rendering.text("boot/gresgen-boot", source=program("boot").rstrip())
    unit = rendering.text("boot/gresgen-boot.service", daemons=daemons, program=PROGRAM)
    drop_in = rendering.text("boot/daemon.conf")
    for hardware, names in rendering.fleet.classes.items():
        settings = hardware.settings
        has_mps = settings.mps_daemon and bool(hardware.nvidia_gpus)
        if has_mps:
            _add_mps_unit(rendering, hardware, names, daemons)
        if not hardware.gpus or not settings.boot_unit:
            if any(gpu.wanted_mode for gpu in hardware.gpus):
                rendering.warn(names, "compute modes are set by the boot unit, and boot_unit is false")
            continue
        lines = conf_lines(hardware, layouts.get(hardware))
        wants = rendering.text("boot/wants.conf", units=[BOOT_UNIT, *[MPS_UNIT] * has_mps])
        rendering.add_to_nodes(names, CONF, rendering.text("boot/boot.conf", lines=lines))
        rendering.add_to_nodes(names, PROGRAM, boot_program, 0o755)
        rendering.add_to_nodes(names, f"{UNITS}/{BOOT_UNIT}", unit)
        rendering.add_to_nodes(names, _drop_in("multi-user.target"), wants)
        for target in dict.fromkeys(settings.targets):
            rendering.add_to_nodes(names, _drop_in(DAEMONS[target]), drop_in)


def conf_lines(hardware: Hardware, layout: Layout | None) -> list[str]:
    settings = hardware.settings
    nvidia = hardware.nvidia_gpus
    lines = []
    hook = bool(nvidia) and "torque" in settings.targets and not settings.torque.cgroups
    static_mig = [(gpu, mig) for gpu in nvidia for mig in gpu.mig] if layout and not layout.autodetect else []
    # Capability files are numbered by the GPU's minor, so stable links do not free static MIG of it.
    if (
        hook
        or static_mig
        or (layout and not layout.stable_paths and any("File=" in line for line in layout.gres_lines))
    ):
        lines.append("relies_on minor")
    if nvidia and (settings.mps_daemon or (hook and settings.torque.visible_devices == "uuid")):
        lines.append("relies_on uuid")
    if layout and layout.stable_paths:
        lines.append("relies_on links")
    if layout and settings.slurm.cores:
        lines.append("relies_on numa")
    if layout and not layout.autodetect:
        lines.append("relies_on mig")
        lines += [f"mig {gpu.pci} {mig.gpu_instance}/{mig.compute_instance}/{mig.profile}" for gpu, mig in static_mig]
    lines += [f"compute_mode {gpu.pci} {gpu.wanted_mode}" for gpu in nvidia if gpu.wanted_mode]
    if settings.persistence_mode is not None:
        lines += [f"persistence_mode {gpu.pci} {'on' if settings.persistence_mode else 'off'}" for gpu in nvidia]
    if PER_JOB_MODES.intersection(settings.targets):
        lines.append("modes once_a_boot")
    return lines


def _add_mps_unit(rendering: Rendering, hardware: Hardware, names: list[str], daemons: list[str]) -> None:
    settings = hardware.settings
    if "lsf" in settings.targets or ("slurm" in settings.targets and settings.slurm.mps):
        raise NodeRenderError(names, "mps_daemon would compete with the MPS that LSF or slurm.mps starts for each job")
    if not settings.boot_unit:
        raise NodeRenderError(
            names, "mps_daemon needs boot_unit, which sets the modes and checks the UUIDs before it starts"
        )
    for name in names:
        cards = zip(hardware.nvidia_gpus, rendering.fleet.nodes[name].gpu_facts, strict=False)
        uuids = [card.uuid for gpu, card in cards if not gpu.withheld and not gpu.mig_mode]
        if not uuids or not all(uuids):
            raise NodeRenderError([name], "mps_daemon needs whole GPUs, and their UUIDs in the facts")
        text = rendering.text("boot/gresgen-mps.service", daemons=daemons, uuids=uuids)
        rendering.add_to_nodes([name], f"{UNITS}/{MPS_UNIT}", text)
