"""Kill a play in the middle of an install. The role's steps run in this process, so the moment can be repeated."""

import functools
import itertools
from unittest import mock

from gresgen.deploy.hosts import install
from tests.working_cluster import without_ansible

# Goes before the agent, which then dies in place of one of its renames.
DIE_AT_RENAME = """\
import itertools, os
def replace(*paths, real=os.replace, count=itertools.count(1)):
    if next(count) == {}:
        os.kill(os.getpid(), 9)
    real(*paths)
os.replace = replace
"""


class KilledError(Exception):
    pass


def play_until_killed(site, install_number, rename_number, settings, **flags):
    """Whether the play came so far. An agent that has fewer renames ends, and nobody reads its reply."""
    count, call_agent = itertools.count(1), install.call_agent

    def call_or_die(transport, *arguments):
        def dying(program):
            transport(DIE_AT_RENAME.format(rename_number).encode() + program)
            raise KilledError

        return call_agent(dying if next(count) == install_number else transport, *arguments)

    play = functools.partial(without_ansible.play, site)
    with mock.patch.object(install, "call_agent", call_or_die), mock.patch.object(site, "play", play):
        try:
            site.run(settings, status=None, **flags)
        except KilledError:
            return True
    return False
