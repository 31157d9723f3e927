# Settings for the example fleet. docs/reference/settings.md lists every key.
targets: [slurm]
types:
  "*A100*": a100
  "*V100*": v100
slurm:
  version: "24.11"
  # slurm.conf has SlurmdParameters=numa_node_as_socket, so Cores= can be exact to the NUMA node.
  sockets: numa
  node_parameters:
    RealMemory: 250000
overrides:
  - nodes: torque01
    targets: [torque]
    # Torque and CUDA number its GPUs differently.
    torque:
      translate: true
  - nodes: lsf01
    targets: [lsf]
    compute_mode: exclusive_process
lsf:
  gpu_req: num=1:mode=exclusive_process
