"""What nodes and the controller must agree on. It travels to nodes: Python 3.6 and the standard library only."""
