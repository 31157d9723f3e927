---
# The prefix is the collection's, since the playbooks share these variables.
gresgen_facts_dir: gresgen-facts  # noqa: var-naming[no-role-prefix]
gresgen_settings: {}  # noqa: var-naming[no-role-prefix]
gresgen_output_dir: ""  # noqa: var-naming[no-role-prefix]
gresgen_accept: ""  # noqa: var-naming[no-role-prefix]
gresgen_allow: []  # noqa: var-naming[no-role-prefix]
gresgen_replace_foreign: false  # noqa: var-naming[no-role-prefix]
gresgen_audit_report: ""  # noqa: var-naming[no-role-prefix]
gresgen_drift_report: ""  # noqa: var-naming[no-role-prefix]

gresgen_max_drained: 10%  # noqa: var-naming[no-role-prefix]
gresgen_wait: 1h  # noqa: var-naming[no-role-prefix]
gresgen_while_drained: ""  # noqa: var-naming[no-role-prefix]
gresgen_slurm_role: ""  # noqa: var-naming[no-role-prefix]
gresgen_remove: false  # noqa: var-naming[no-role-prefix]
gresgen_restart_slurmctld: systemctl restart slurmctld  # noqa: var-naming[no-role-prefix]
gresgen_restart_slurmd: systemctl restart slurmd  # noqa: var-naming[no-role-prefix]

gresgen_node_name: "{{ inventory_hostname }}"  # noqa: var-naming[no-role-prefix]
gresgen_root: ""  # noqa: var-naming[no-role-prefix]
gresgen_sysroot: /  # noqa: var-naming[no-role-prefix]
gresgen_timeout: 60  # noqa: var-naming[no-role-prefix]
gresgen_rebuild_initramfs: true  # noqa: var-naming[no-role-prefix]

gresgen_slurm_dir: /etc/slurm  # noqa: var-naming[no-role-prefix]
gresgen_slurm_nodes_conf: >-  # noqa: var-naming[no-role-prefix]
  {% set folder = gresgen_folders.slurm | default(gresgen_slurm_dir) %}{{ folder and folder ~ '/nodes.conf' }}
gresgen_torque_home: /var/spool/torque  # noqa: var-naming[no-role-prefix]
gresgen_lsf_conf_dir: /usr/share/lsf/conf  # noqa: var-naming[no-role-prefix]
gresgen_lsf_cluster: ""  # noqa: var-naming[no-role-prefix]
gresgen_openpbs_home: /var/spool/pbs  # noqa: var-naming[no-role-prefix]
# For a scheduler that has no variable above. An entry for one that has wins over that variable.
gresgen_folders: {}  # noqa: var-naming[no-role-prefix]
