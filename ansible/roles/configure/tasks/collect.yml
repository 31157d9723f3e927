---
- name: Collect | Read the GPUs and the installed files
  gresgen.gpu.facts:
    name: "{{ gresgen_node_name }}"
    sysroot: "{{ gresgen_sysroot }}"
    timeout: "{{ gresgen_timeout }}"
    settings: "{{ gresgen_settings }}"
    # One expression, because Ansible compiles each of them anew for every host.
    places: >-
      {{ dict(root=gresgen_root, slurm=gresgen_slurm_dir, slurm_nodes=gresgen_slurm_nodes_conf, torque=gresgen_torque_home,
              lsf=gresgen_lsf_conf_dir, lsf_cluster=gresgen_lsf_cluster, openpbs=gresgen_openpbs_home)
         | combine(gresgen_folders) }}
