---
DOCUMENTATION:
  name: slurm_config
  short_description: Make slurm_config or openhpc_config
  description: [Gives your keys of slurm.conf with the words that the GPU lines need.]
  version_added: 0.3.0
  author: The gresgen maintainers (!UNKNOWN)
  positional: own
  options:
    _input:
      description: The result of P(gresgen.gpu.slurm#lookup).
      type: dict
      required: true
    own:
      description: Your own keys.
      type: dict

EXAMPLES: |
  slurm_config: "{{ gresgen_slurm | gresgen.gpu.slurm_config(my_slurm_config) }}"

RETURN:
  _value:
    description: The variable's value.
    type: dict
