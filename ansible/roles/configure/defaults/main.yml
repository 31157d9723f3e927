---
gresgen_facts_dir: gresgen-facts
gresgen_settings: {}
gresgen_output_dir: ""
gresgen_accept: ""
gresgen_replace_foreign: false
gresgen_drift_report: ""

gresgen_node_name: "{{ inventory_hostname }}"
gresgen_root: ""
gresgen_sysroot: /
gresgen_timeout: 60
gresgen_rebuild_initramfs: true

gresgen_slurm_dir: /etc/slurm
gresgen_slurm_nodes_conf: "{{ gresgen_slurm_dir and gresgen_slurm_dir ~ '/nodes.conf' }}"
gresgen_torque_home: /var/spool/torque
gresgen_lsf_conf_dir: /usr/share/lsf/conf
gresgen_lsf_cluster: ""
gresgen_openpbs_home: /var/spool/pbs
