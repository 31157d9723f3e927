---
our_slurm_restarts: true
our_slurm_partition: gpu
