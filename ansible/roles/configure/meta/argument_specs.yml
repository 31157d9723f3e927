---
argument_specs:
  main:
    short_description: Collect each host's GPUs, render the fleet's configuration once, and install it
    description:
      - Hosts without GPUs, such as the Slurm controller, get the fleet's files too.
      - No daemon is restarted and no node is rebooted. The result says which nodes need that.
    options:
      gresgen_facts_dir:
        description: The facts directory on the controller. Keep it, best in git.
        type: path
        default: gresgen-facts
      gresgen_settings:
        description:
          - The settings as a mapping, or the path of a settings file. It must be the same for all hosts.
          - Without any, gresgen.yml in the current folder is read if it exists.
        type: raw
        default: {}
      gresgen_output_dir:
        description: A folder on the controller that also gets all rendered files.
        type: path
        default: ""
      gresgen_accept:
        description: Nodes whose lost hardware becomes the new baseline, as a host list.
        type: raw
        default: ""
      gresgen_allow:
        description: The kinds of change that this run may make although they take something from users.
        type: raw
        default: []
      gresgen_replace_foreign:
        description: Replace files that gresgen did not write, and keep a backup of each.
        type: bool
        default: false
      gresgen_audit_report:
        description: For the audit playbook, a file on the controller that ends in .txt, .json, .md or .html.
        type: path
        default: ""
      gresgen_drift_report:
        description: For the drift playbook, a file on the controller that ends in .txt, .json, .md or .html.
        type: path
        default: ""
      gresgen_node_name:
        description: The host's name in the scheduler. By default, the name under which the scheduler lists the host.
        type: str
      gresgen_root:
        description: A prefix for every installed path, as for a node image. Under it no service or GPU is touched.
        type: str
        default: ""
      gresgen_sysroot:
        description: Read sys and proc under this folder of the host.
        type: str
        default: /
      gresgen_timeout:
        description: How many seconds the driver, or OpenPBS's server, may take to answer.
        type: float
        default: 60
      gresgen_rebuild_initramfs:
        description: After the modprobe file changes, rebuild an initramfs that holds NVIDIA's module.
        type: bool
        default: true
      gresgen_max_drained:
        description: How many nodes a rollout may have drained at once, as a count or a share.
        type: raw
        default: 10%
      gresgen_wait:
        description: How long a rollout waits for jobs in all, in seconds or as a time such as 12h.
        type: raw
        default: 1h
      gresgen_while_drained:
        description: A file of tasks that a rollout runs on each GPU node, while that is drained and idle.
        type: str
        default: ""
      gresgen_slurm_role:
        description: The role of yours that a rollout runs to write Slurm's files.
        type: str
        default: ""
      gresgen_remove:
        description: Let a rollout take gresgen off the hosts.
        type: bool
        default: false
      gresgen_restart_slurmctld:
        description: The shell command with which a rollout restarts slurmctld.
        type: str
        default: systemctl restart slurmctld
      gresgen_restart_slurmd:
        description: The shell command with which a rollout restarts slurmd.
        type: str
        default: systemctl restart slurmd
      gresgen_folders:
        description: The folder of a scheduler that has no variable of its own, by the scheduler's name.
        type: dict
        default: {}
      gresgen_slurm_dir:
        description: The folder for gres.conf. If empty, the host gets no Slurm files.
        type: str
        default: /etc/slurm
      gresgen_slurm_nodes_conf:
        description: The path for nodes.conf; by default it is beside gres.conf. If empty, it is not installed.
        type: str
      gresgen_torque_home:
        description: Torque's home. If empty, its files are left alone.
        type: str
        default: /var/spool/torque
      gresgen_lsf_conf_dir:
        description: The folder of lsf.conf. If empty, LSF's files are left alone.
        type: str
        default: /usr/share/lsf/conf
      gresgen_lsf_cluster:
        description: The LSF cluster's name, where that folder has files of several.
        type: str
        default: ""
      gresgen_openpbs_home:
        description: PBS_HOME. If empty, its files are left alone.
        type: str
        default: /var/spool/pbs
