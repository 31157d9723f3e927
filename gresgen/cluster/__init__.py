"""The cluster view: what Slurm makes of a set of files, for each node. Start at view.ClusterView."""
