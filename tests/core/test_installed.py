"""The code that changes a node's files."""

import os

import pytest

from gresgen.common.content import digest
from gresgen.node.agent import file_install


def edit(path, text, before):
    expected = digest(before.encode())
    return {"path": path, "text": text, "expected": expected, "mode": None, "backup": False}


def test_a_file_that_changed_since_the_plan_stops_every_edit(tmp_path):
    (tmp_path / "a").write_text("a")
    (tmp_path / "b").write_text("rewritten by the server")
    with pytest.raises(file_install.InstallError, match="changed while the play ran"):
        file_install.apply(str(tmp_path), [edit("/a", "new", "a"), edit("/b", "new", "b")], False, lambda staged: None)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "rewritten by the server"}


def test_another_host_may_have_made_the_same_change_on_a_shared_file_system(tmp_path):
    (tmp_path / "a").write_text("new")
    assert file_install.apply(str(tmp_path), [edit("/a", "new", "old")], False, lambda staged: None) == []


def test_a_linked_file_is_written_where_it_lies(tmp_path):
    (tmp_path / "shared").write_text("old")
    (tmp_path / "a").symlink_to("shared")
    file_install.apply(str(tmp_path), [edit("/a", "new", "old")], False, lambda staged: None)
    assert (tmp_path / "a").is_symlink() and (tmp_path / "shared").read_text() == "new"


@pytest.mark.parametrize("point", range(10))
def test_an_install_killed_at_any_point_leaves_each_file_old_or_new(point, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("old")
    child = os.fork()
    if child == 0:
        steps = iter(range(100))

        def dying(call):
            return lambda *arguments: os.kill(os.getpid(), 9) if next(steps) == point else call(*arguments)

        os.fchmod, os.fsync, os.replace = map(dying, (os.fchmod, os.fsync, os.replace))
        file_install.apply(
            str(tmp_path), [edit(f"/{name}", "new" * 9999, "old") for name in "ab"], False, lambda staged: None
        )
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 9
    assert {(tmp_path / name).read_text() for name in "ab"} <= {"old", "new" * 9999}
