---
galaxy_info:
  author: The gresgen maintainers
  description: Collect each host's GPUs, render the fleet's configuration once, and install it
  license: Apache-2.0
  min_ansible_version: "2.16"
dependencies: []
