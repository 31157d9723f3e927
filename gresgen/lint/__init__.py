"""Say offline what Slurm, Torque, LSF and kmod will do with their files.

One small file must lint fast, so facts, settings and Jinja are imported only where they are used.
"""
