"""Targets turn the model into files.

Each is a module and a folder under templates/. The module has render(rendering), PLACES for the fleet's files that
the role installs, and NODE_PATHS for every file that it can put on a node, so that one no longer wanted is removed.
"""
