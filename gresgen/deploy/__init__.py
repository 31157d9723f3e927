"""What the Ansible plugins do, kept here so that they stay thin: send code to nodes, plan, and install."""
