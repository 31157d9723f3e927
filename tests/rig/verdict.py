"""Judge a running Slurm against the machine's ground truth."""

from tests.rig.node import device_files


def runtime_order(machine):
    """(GPU, its device numbers) for each ordinal of CUDA under PCI_BUS_ID, or of ROCm."""
    return [(gpu, numbers) for gpu in machine.usable() for numbers in device_files(gpu).values()]


def wrong_bindings(slurm, within="socket", variable="CUDA_VISIBLE_DEVICES", jobs=None, threads=None):
    """Hold one job for each GPU, or so many `jobs`, and list what is wrong.

    `within` is 'socket' or 'numa'. `threads` is Slurm's CPUs to a core, where the node line differs from the hardware.
    """
    machine = slurm.node.machine
    order, cores = runtime_order(machine), machine.cpus.cores()
    threads = threads or sum(len(core.cpus) for core in cores) // len(cores)
    problems = []
    if slurm.devices() != [numbers for _, numbers in order]:
        problems.append(f"confines in the order {slurm.devices()}")
    given = []
    # For GPUs that are near every core, Slurm's enforce-binding uses only the first socket, under AutoDetect too.
    binding = ["--gres-flags=enforce-binding"] if any(gpu.numa != -1 for gpu, _ in order) else []
    for _ in order[:jobs]:
        job = slurm.hold("--gres=gpu:1", *binding)
        if job is None:
            return [*problems, f"job {len(given) + 1} of {len(order)} does not run: {slurm.reason}"]
        ordinal = int(job.environment[variable])
        given.append(ordinal)
        if ordinal >= len(order):
            problems.append(f"{variable}={ordinal} names no GPU")
            continue
        gpu = order[ordinal][0]
        near = {getattr(core, within) for core in cores if gpu.numa in (-1, core.numa)}
        if not {getattr(cores[cpu // threads], within) for cpu in job.cpu_ids} <= near:
            problems.append(f"a job on abstract CPUs {job.cpu_ids} got the far GPU {gpu.pci}")
    if len(set(given)) < len(given):
        problems.append(f"two jobs share a GPU: {given}")
    return problems
