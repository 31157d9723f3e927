---
namespace: gresgen
name: gpu
version: 0.3.0
readme: README.md
authors:
  - The gresgen maintainers
description: One correct GPU order for every node, and the Slurm, Torque, LSF and OpenPBS files that depend on it
license:
  - GPL-3.0-or-later
  - Apache-2.0
tags: [infrastructure, linux, hpc, slurm, gpu]
repository: ""
