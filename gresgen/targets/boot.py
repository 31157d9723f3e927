"""The boot unit, which keeps the order true across boots, and the optional MPS daemon."""

from gresgen.bundle import program
from gresgen.common.boot_conf import BOOT_UNIT, PATH, PROGRAM, RECHECK_UNIT, SLURMD_UNIT
from gresgen.common.mig import PARTED_UNIT, WHOLE
from gresgen.common.slurm_releases import SlurmRelease
from gresgen.normalize.model import Hardware
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.layout import Layout
from gresgen.targets.torque import gets_hook

UNITS = "/etc/systemd/system"
MPS_UNIT = "gresgen-mps.service"


def drop_in_path(unit: str) -> str:
    return f"{UNITS}/{unit}.d/gresgen.conf"


NODE_PATHS = (
    PATH,
    PROGRAM,
    *(f"{UNITS}/{unit}" for unit in (BOOT_UNIT, RECHECK_UNIT, MPS_UNIT)),
    drop_in_path("multi-user.target"),
)


def is_its_file(path: str) -> bool:
    """Whether a node's file comes and goes with the boot program."""
    return path in NODE_PATHS or path.endswith(("/gresgen-boot", ".service.d/gresgen.conf"))


def render(rendering: Rendering) -> None:
    layouts = lay_out_fleet(rendering.fleet)
    daemons = [target.daemon_unit for target in rendering.targets.values() if target.is_scheduler]
    path = rendering.fleet.site.placed(PROGRAM)
    boot_program = rendering.text("boot/gresgen-boot", source=program("boot").rstrip())
    unit = rendering.text("boot/gresgen-boot.service", daemons=daemons, program=path)
    recheck_unit = rendering.text("boot/gresgen-recheck.service", daemons=daemons, program=path)
    drop_ins = {
        daemon: rendering.text("boot/daemon.conf", program=path, is_slurmd=daemon == SLURMD_UNIT) for daemon in daemons
    }
    for hardware, names in rendering.fleet.classes.items():
        settings = hardware.settings
        if settings.image and any(_relies_on_identity(hardware).values()):
            raise NodeRenderError(
                names,
                "an image has no minors and no UUIDs, and mps_daemon and the Torque hook need them. Set "
                "mps_daemon: false and torque.translate: false for these nodes, or take `image` out",
            )
        units = [BOOT_UNIT, PARTED_UNIT] if hardware.has_mig_layout else [BOOT_UNIT]
        if settings.mps_daemon and hardware.nvidia_gpus:
            _add_mps_unit(rendering, hardware, names, daemons)
            units.append(MPS_UNIT)
        if not _gets_unit(hardware, layouts.get(hardware)):
            if any(gpu.wanted_mode for gpu in hardware.gpus):
                rendering.warn(
                    names,
                    "boot_unit is false, so compute_mode has no effect and no withheld card is set to prohibited. "
                    "Set boot_unit: true for these nodes",
                )
            continue
        schedulers = [rendering.targets[name] for name in dict.fromkeys(settings.targets)]
        lines = [*_relies_on_lines(hardware, layouts.get(hardware)), *_mode_lines(hardware), *_link_lines(hardware)]
        if layout := layouts.get(hardware):
            lines += _slurm_lines(hardware, layout, rendering.fleet.slurm_releases.of_node(hardware.slurm_version))
        if any(scheduler.sets_modes_per_job for scheduler in schedulers):
            lines.append("modes once_a_boot")
        rendering.add_to_nodes(names, PATH, rendering.text("boot/boot.conf", lines=lines))
        rendering.add_to_nodes(names, PROGRAM, boot_program, 0o755)
        rendering.add_to_nodes(names, f"{UNITS}/{BOOT_UNIT}", unit)
        rendering.add_to_nodes(names, f"{UNITS}/{RECHECK_UNIT}", recheck_unit)
        rendering.add_to_nodes(names, drop_in_path("multi-user.target"), rendering.text("boot/wants.conf", units=units))
        for scheduler in schedulers:
            rendering.add_to_nodes(names, drop_in_path(scheduler.daemon_unit), drop_ins[scheduler.daemon_unit])


def _gets_unit(hardware: Hardware, layout: Layout | None) -> bool:
    settings = hardware.settings
    is_needed = settings.boot_unit is not False and bool(why_needed(hardware, layout))
    return bool(hardware.gpus) and (settings.asks_for("boot") or is_needed)


def why_needed(hardware: Hardware, layout: Layout | None) -> str | None:
    """What only the boot program can do for these nodes. Without `layout`, their Slurm lines are not ours."""
    settings, nvidia = hardware.settings, hardware.nvidia_gpus
    if layout and layout.uses_stable_paths:
        return "their lines in gres.conf name the stable device paths that it makes"
    if hardware.has_mig_layout:
        return "it keeps jobs off until the cards have their mig_layout"
    if nvidia and settings.mps_daemon:
        return "mps_daemon needs it to check the GPUs first"
    if nvidia and settings.persistence_mode is not None:
        return "it sets persistence_mode at each boot"
    if any(gpu.wanted_mode and not gpu.withheld for gpu in nvidia):
        return "it sets compute_mode at each boot"
    has_our_lines = layout or any(target != "slurm" for target in settings.targets)
    if has_our_lines and any(gpu.wanted_mode for gpu in nvidia):
        return "it closes the withheld cards at each boot"
    if settings.image and (settings.asks_for("bind") or settings.slurm.task_prolog):
        return "it picks the node's own files from the image"
    return None


def _relies_on_identity(hardware: Hardware) -> dict[str, bool]:
    """Whether a node's own files name its minors, and its UUIDs."""
    settings, has_nvidia = hardware.settings, bool(hardware.nvidia_gpus)
    has_hook = has_nvidia and "torque" in settings.targets and gets_hook(settings)
    hook_has_uuids = has_hook and settings.torque.visible_devices == "uuid"
    return {"minor": has_hook, "uuid": hook_has_uuids or (has_nvidia and settings.mps_daemon)}


def _relies_on_lines(hardware: Hardware, layout: Layout | None) -> list[str]:
    """The lines of boot.conf that say which facts must still hold at boot for the installed files to be right."""
    settings, nvidia = hardware.settings, hardware.nvidia_gpus
    # In boot.conf, `relies_on links` means the stable paths' symlinks. The lines that start with `links` count NVLinks.
    relies_on = {"links": layout.uses_stable_paths, "mig": layout.relies_on_mig} if layout else {}
    relies_on |= _relies_on_identity(hardware)
    if settings.image:
        # One image serves either kind of path. The check still finds a link that gres.conf names, and that is missing.
        relies_on["links"] = False
    # Slurm's order is judged from gres.conf. The other schedulers' files name no device, so the map stands for them.
    has_others = any(target != "slurm" for target in settings.targets)
    relies_on["order"] = has_others and len(nvidia) < len(hardware.gpus)
    relies_on["map"] = has_others and layout is not None
    relies_on["model"] = hardware.is_borrowed
    kinds = ("minor", "uuid", "model", "order", "map", "links", "mig")
    lines = [f"relies_on {kind}" for kind in kinds if relies_on.get(kind)]
    if relies_on.get("mig"):
        for gpu in nvidia:
            lines += [f"mig {gpu.pci} {mig.gpu_instance}/{mig.compute_instance}/{mig.profile}" for mig in gpu.mig]
    declared = ((gpu.pci, gpu.mig_layout) for gpu in nvidia if gpu.mig_layout is not None)
    return lines + [f"mig_layout {address} {','.join(profiles) or WHOLE}" for address, profiles in declared]


def _mode_lines(hardware: Hardware) -> list[str]:
    nvidia, persistence = hardware.nvidia_gpus, hardware.settings.persistence_mode
    lines = [f"compute_mode {gpu.pci} {gpu.wanted_mode}" for gpu in nvidia if gpu.wanted_mode]
    if persistence is not None:
        lines += [f"persistence_mode {gpu.pci} {'on' if persistence else 'off'}" for gpu in nvidia]
    return lines


def _link_lines(hardware: Hardware) -> list[str]:
    # NVLinks that the settings turn off are meant to be down after the next boot.
    gpus = [gpu for gpu in hardware.gpus if hardware.settings.nvlink != "disabled" or gpu not in hardware.nvidia_gpus]
    lanes = {gpu.pci: sum(count for count in gpu.links or () if count > 0) + gpu.switch_lanes for gpu in gpus}
    # Each of an AMD GPU's partitions counts a link for each partition at the other end, so theirs cannot be compared.
    is_partitioned = any(gpu.partition is not None for gpu in hardware.gpus)
    return [f"links {address} {count}" for address, count in lanes.items() if count and not is_partitioned]


def _slurm_lines(hardware: Hardware, layout: Layout, release: SlurmRelease) -> list[str]:
    """What the boot program needs to read gres.conf as this node's Slurm does, and the lines that it should find."""
    slurm = hardware.settings.slurm
    counts = {
        "sockets": slurm.sockets,
        "efficiency_cores": "counted" if release.counts_efficiency_cores(slurm.allow_ecores) else "no",
        "release": release.slurmd,
    }
    if layout.cpu_counts:
        counts["node_line"] = ",".join(f"{key}={count}" for key, count in layout.cpu_counts.items())
    # An image has no minors. The links lead to the same cards.
    in_image = {
        f"File={gpu.kernel_path}": f"File={gpu.stable_path}" for gpu in hardware.gpus if hardware.settings.image
    }
    # Links= binds nothing, and grows with the square of the GPUs.
    lines = (
        " ".join(in_image.get(word, word) for word in line.split() if not word.startswith("Links="))
        for line in layout.gres_lines
    )
    of_gpus = [f"type {gpu.pci} {gpu.type}" for gpu in hardware.gpus if gpu.type]
    of_gpus += [f"withheld {gpu.pci}" for gpu in hardware.gpus if gpu.withheld]
    return [*(f"slurm {key} {value}" for key, value in counts.items()), *of_gpus, *(f"gres {line}" for line in lines)]


def _add_mps_unit(rendering: Rendering, hardware: Hardware, names: list[str], daemons: list[str]) -> None:
    settings = hardware.settings
    if "lsf" in settings.targets or ("slurm" in settings.targets and settings.slurm.mps):
        raise NodeRenderError(
            names,
            "mps_daemon would compete with the MPS that LSF or slurm.mps starts for each job. "
            "Set mps_daemon: false for these nodes",
        )
    if settings.boot_unit is False:
        raise NodeRenderError(
            names,
            "mps_daemon needs boot_unit, which sets the modes and checks the UUIDs before it starts. "
            "Set boot_unit: true or mps_daemon: false for these nodes",
        )
    served = [gpu for gpu in hardware.nvidia_gpus if not gpu.withheld and not gpu.mig_mode]
    torque_gives_numbers = "torque" in settings.targets and settings.torque.visible_devices == "index"
    renumbered = next((gpu for number, gpu in enumerate(served) if number != gpu.ordinal), None)
    if renumbered and ("slurm" in settings.targets or torque_gives_numbers):
        raise NodeRenderError(
            names,
            f"GPU {renumbered.pci} follows a withheld or MIG card, and the MPS daemon counts only its own GPUs, so "
            "jobs would use another GPU than they were given. Set mps_daemon: false for these nodes",
        )
    path = rendering.fleet.site.placed(PROGRAM)
    for name in names:
        uuids = [rendering.fleet.nodes[name].gpu_facts[gpu.index].uuid for gpu in served]
        if not uuids or not all(uuids):
            raise NodeRenderError(
                [name], "mps_daemon needs whole GPUs, and their UUIDs in the facts. Set mps_daemon: false for this node"
            )
        text = rendering.text("boot/gresgen-mps.service", daemons=daemons, uuids=uuids, program=path)
        rendering.add_to_nodes([name], f"{UNITS}/{MPS_UNIT}", text)
