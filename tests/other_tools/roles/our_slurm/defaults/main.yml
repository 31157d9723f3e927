---
our_slurm_restarts: true
