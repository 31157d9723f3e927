- id: gresgen-lint
  name: gresgen lint
  description: Say what Slurm, Torque, LSF and modprobe will do with their GPU configuration.
  language: python
  entry: gresgen lint
  # The files are judged together, so a change to one lints them all. Name the folders, and any options, in args.
  args: [.]
  pass_filenames: false
  files: (\.(conf|json|ya?ml)|/nodes|lsf\.(shared|cluster[^/]*)|lsb\.resources)$
