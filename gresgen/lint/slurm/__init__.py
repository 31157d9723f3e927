"""Slurm's files as Slurm reads them, and one model of what it makes of them on a node."""
