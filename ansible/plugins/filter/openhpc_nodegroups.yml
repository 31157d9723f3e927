---
DOCUMENTATION:
  name: openhpc_nodegroups
  short_description: Make openhpc_nodegroups for stackhpc.openhpc
  description: [Gives your node groups with the keys that gresgen sets for them.]
  version_added: 0.3.0
  author: The gresgen maintainers (!UNKNOWN)
  positional: own, groups, cluster
  options:
    _input:
      description: The result of P(gresgen.gpu.slurm#lookup).
      type: dict
      required: true
    own:
      description: Your own node groups.
      type: list
      required: true
    groups:
      description: The inventory's groups.
      type: dict
      required: true
    cluster:
      description: The value of C(openhpc_cluster_name).
      type: str
      required: true

EXAMPLES: |
  openhpc_nodegroups: "{{ gresgen_slurm | gresgen.gpu.openhpc_nodegroups(my_nodegroups, groups, 'hpc') }}"

RETURN:
  _value:
    description: The variable's value.
    type: list
