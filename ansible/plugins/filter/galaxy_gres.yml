---
DOCUMENTATION:
  name: galaxy_gres
  short_description: Make slurm_gres_config for galaxyproject.slurm
  description: [Gives the lines of gres.conf in their order.]
  version_added: 0.3.0
  author: The gresgen maintainers (!UNKNOWN)
  positional: own
  options:
    _input:
      description: The result of P(gresgen.gpu.slurm#lookup).
      type: dict
      required: true
    own:
      description: Lines of your own. The nodes that they name get only those.
      type: list

EXAMPLES: |
  slurm_gres_config: "{{ gresgen_slurm | gresgen.gpu.galaxy_gres }}"

RETURN:
  _value:
    description: The variable's value.
    type: list
