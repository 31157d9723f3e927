"""Prove the binding on a running Slurm cluster, with real jobs."""
