"""Say whether a cluster's jobs are bound rightly under the Slurm files that it has today."""
