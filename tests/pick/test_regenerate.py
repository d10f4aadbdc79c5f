import json
import sys

import pytest

from tests.support.repos import numbered
from tests.support.world import TEST, A, require

UPDATE = """\
import os, pathlib, sys
from helper import NOTE
if "--fail" in sys.argv:
    pathlib.Path(sys.argv[-1]).write_text("half written")
    sys.exit("llc is not built")
for name in sys.argv[1:]:
    with open(name, "a") as test:
        test.write(NOTE + os.environ.get("GITHUB_TOKEN", "") + "\\n")
"""
COMMAND = [sys.executable, "llvm/utils/update.py"]


def configure(world, command):
    world.configure(f"[pick]\nregenerate = {json.dumps(command)}\n")


@pytest.fixture
def world(bare_world):
    scripts = {"llvm/utils/update.py": UPDATE, "llvm/utils/helper.py": "NOTE = '; regenerated'\n"}
    bare_world.upstream.commit("Scripts", scripts)
    bare_world.vendor()
    configure(bare_world, COMMAND)
    bare_world.patch("Our checks", {TEST: numbered("t", l1="ours alone", l5="ours")})
    bare_world.land(1, {TEST: numbered("t", l5="theirs"), A: numbered("a", l5="theirs")})
    return bare_world


def test_upstreams_side_is_taken_and_the_trees_own_script_runs_on_it(world, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    paused = world.pick(1, status=3)
    assert paused.reasons == [f"conflicts in tests only: {TEST}"]

    world.json("continue", "--regenerate")

    assert world.read(TEST) == numbered("t", l5="theirs") + "; regenerated\n"
    assert world.fork.message("fix").endswith(f"Upstream-Differs: regenerated {TEST}\n")
    assert not paused.worktree.path.exists()


def test_source_conflicts_come_first(world):
    world.patch("Our source", {A: numbered("a", l5="ours")})
    desk = world.pick(1, status=3).worktree

    assert A in world.json("continue", "--regenerate", status=3).message

    desk.write({world.place(A): "resolved\n"})
    world.json("continue", "--regenerate")
    assert world.fork.message("fix").endswith(
        f"Upstream-Differs: resolved {A}\nUpstream-Differs: regenerated {TEST}\n"
    )


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ([*COMMAND, "--fail"], 5, "llc is not built"),
        (["no-such-program"], 5, "Cannot run no-such-program"),
        ([], 2, "needs a command"),
    ],
)
def test_a_failure_leaves_the_conflict_as_it_was(world, command, status, cause):
    configure(world, command)
    desk = world.pick(1, status=3).worktree
    before = (desk.path / world.place(TEST)).read_text()

    assert cause in world.json("continue", "--regenerate", status=status).message

    assert (desk.path / world.place(TEST)).read_text() == before
    world.json("continue", status=3)


def test_the_command_can_name_the_forks_own_build(world):
    (world.fork.path / "build").mkdir()
    (world.fork.path / "build/tool").symlink_to(require("true"))
    configure(world, ["{fork}/build/tool"])
    world.pick(1, status=3)

    world.json("continue", "--regenerate")

    assert world.read(TEST) == numbered("t", l5="theirs")
