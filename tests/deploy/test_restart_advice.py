"""A removal advises a restart for the files for which an install does."""

import pytest

from gresgen.node.agent.undo_notes import HOST_NOTES
from gresgen.plan.remove.host_files import advice_on
from gresgen.plan.state import record
from gresgen.plan.wording import ADVICE
from gresgen.protocol import RemovalSurvey, UndoEdit
from gresgen.targets import modprobe


@pytest.mark.parametrize(
    ("path", "is_advised"),
    [
        (modprobe.PATH, False),
        (modprobe.DRACUT_PATH, False),
        ("/etc/slurm/gres.conf", True),
        ("/usr/local/etc/gres.conf", True),
    ],
)
def test_a_removal_advises_a_restart_only_for_a_schedulers_file(path, is_advised):
    backup = f"{path}.before-gresgen"
    gone = [UndoEdit(each, None, None) for each in (backup, record.PATH, HOST_NOTES)]
    survey = RemovalSurvey([UndoEdit(path, "", None, restores=backup), *gone], [], {}, False, HOST_NOTES, [], {}, None)
    assert (ADVICE["restart"] in advice_on(survey)) == is_advised
