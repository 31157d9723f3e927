---
DOCUMENTATION:
  name: galaxy_nodes
  short_description: Make slurm_nodes for galaxyproject.slurm
  description: [Gives your nodes with the keys that gresgen sets for them.]
  version_added: 0.3.0
  author: The gresgen maintainers (!UNKNOWN)
  positional: own
  options:
    _input:
      description: The result of P(gresgen.gpu.slurm#lookup).
      type: dict
      required: true
    own:
      description: Your own list of nodes.
      type: list

EXAMPLES: |
  slurm_nodes: "{{ gresgen_slurm | gresgen.gpu.galaxy_nodes(my_slurm_nodes) }}"

RETURN:
  _value:
    description: The variable's value.
    type: list
