"""A site's settings: the types, and how they are read from YAML or from Ansible."""
