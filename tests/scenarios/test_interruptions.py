"""A run that is killed at any point is completed by the next."""

import os
import shutil
import signal
from itertools import count

import pytest

from syncer.cli.app import run
from syncer.git.command import Git
from tests.support.bumps import bump, differences
from tests.support.repos import numbered
from tests.support.world import A, B, C

# Killing a run before a command that only reads is the same as killing it before the next write.
READS = {"rev-parse", "rev-list", "cat-file", "diff-tree", "merge-tree", "ls-files", "ls-remote"}
READS |= {"version", "var", "check-ref-format", "for-each-ref", "diff", "merge-base"}
READS |= {"ls-tree", "symbolic-ref", "diff-index", "list", "--list", "--type=bool"}


def killed_at(point, arguments):
    """Run syncer in a child that gets SIGKILL around a write. False if it ends before that."""
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    points = count()

    def maybe_die():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def mortal(function, writes):
        def call(*args, **options):
            if not writes(*args):
                return function(*args, **options)
            maybe_die()
            result = function(*args, **options)
            maybe_die()
            return result

        return call

    try:
        Git.attempt = mortal(Git.attempt, lambda _, *words: READS.isdisjoint(words[:2]))
        Git.fetch = mortal(Git.fetch, lambda *_: True)
        run([str(argument) for argument in arguments])
    finally:
        os._exit(0)


def after_each_kill(world, *arguments):
    """Yield once for each point at which the command can be killed, from the same start."""
    saved = shutil.copytree(world.fork.path, world.root / "saved", symlinks=True)
    for point in count():
        if not killed_at(point, [*arguments, "-C", world.fork.path]):
            assert point > 5
            return
        yield
        world.assert_sound()
        shutil.rmtree(world.fork.path)
        shutil.copytree(saved, world.fork.path, symlinks=True)


def land_three(world):
    for number, path in enumerate([A, B, C], start=1):
        world.land(number, {path: numbered(path[-5], l5="theirs")})


@pytest.mark.exhaustive
def test_a_clean_pick(world):
    land_three(world)
    for _ in after_each_kill(world, "pick", 1, 2, 3, "--branch", "fix"):
        assert not world.fork.has("fix") or len(world.picks()) == 3
        world.pick(1, 2, 3)
        assert len(world.picks()) == 3
        world.delete_cache()


@pytest.mark.exhaustive
def test_a_pick_that_pauses(world):
    land_three(world)
    world.patch("Ours", {B: numbered("b", l5="ours")})
    for _ in after_each_kill(world, "pick", 1, 2, 3, "--branch", "fix"):
        world.pick(1, 2, 3, status=3).worktree.write({world.place(B): "resolved\n"})
        world.json("continue")
        assert (len(world.picks()), world.read(B)) == (3, "resolved\n")


@pytest.mark.exhaustive
def test_continue(world):
    land_three(world)
    world.patch("Ours", {B: numbered("b", l5="ours")})
    world.pick(1, 2, 3, status=3).worktree.write({world.place(B): "resolved\n"})
    for _ in after_each_kill(world, "continue"):
        world.json("continue")
        assert (len(world.picks()), world.read(B)) == (3, "resolved\n")
        assert len(world.fork.git("worktree", "list").splitlines()) == 1


@pytest.mark.exhaustive
def test_abort(world):
    land_three(world)
    world.patch("Ours", {B: numbered("b", l5="ours")})
    world.pick(1, 2, 3, status=3).worktree.write({world.place(B): "half done\n"})
    for _ in after_each_kill(world, "abort"):
        world.json("abort")
        assert not world.fork.has("fix")
        assert world.read(B, "refs/syncer/discarded") == "half done\n"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("same_branch", [True, False])
def test_runs_at_the_same_time(world, same_branch):
    land_three(world)
    branches = ["fix"] * 3 if same_branch else ["fix", "two", "three"]

    runs = [world.start("pick", 1, 2, 3, "--branch", branch) for branch in branches]

    assert [(process.communicate(), process.returncode)[1] for process in runs] == [0, 0, 0]
    assert {len(world.fork.commits(f"develop..{branch}")) for branch in branches} == {3}
    world.assert_sound()


@pytest.mark.exhaustive
def test_a_bump_that_pauses(any_world):
    world = any_world
    world.patch("Before", {A: numbered("a", l25="first")})
    world.patch("On top", {A: numbered("a", l25="second")})
    world.patch("Ours", {B: numbered("b", l5="ours")})
    base = world.land(1, {B: numbered("b", l5="theirs")})
    for _ in after_each_kill(world, "bump", "--branch", "fix"):
        bump(world, status=3).worktree.write({world.place(B): "resolved\n"})
        world.json("continue")
        assert differences(world, base) == {A, B}
        assert (world.read(A), world.read(B)) == (numbered("a", l25="second"), "resolved\n")
