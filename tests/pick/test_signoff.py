"""--signoff, and fork.signoff."""

import pytest

from tests.support.bumps import PinnedFork, bump
from tests.support.review import configure, edit, tracking
from tests.support.schedule import run
from tests.support.world import A, B, C

ME = "Tester <tester@example.invalid>"


def signoffs(repo, commits="develop..fix"):
    """Each commit's sign-offs, as git reads them."""
    shown = repo.git(
        "log", "--format=[%(trailers:key=Signed-off-by,valueonly,separator=;)]", commits
    )
    return [row.strip("[]") for row in shown.splitlines()]


def test_the_flag_holds_after_a_pause(world):
    world.patch("[EXTERNAL] Mine", edit(B, l5="mine"))
    world.land(1, edit(A, l5="one"), body="Signed-off-by: Other <other@example.invalid>")
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(C, l5="three"))
    paused = world.pick(1, 2, 3, "--signoff", status=3)
    paused.worktree.write({world.place(B): "both\n"})

    world.json("continue")

    assert signoffs(world.fork) == [ME, ME, f"Other <other@example.invalid>;{ME}"]
    assert world.json("check", "fix").json["problems"] == []


@pytest.mark.exhaustive
def test_a_bump_signs_each_commit_once(any_world):
    world = any_world
    world.patch(f"[EXTERNAL] Mine\n\nSigned-off-by: {ME}", edit(B, l5="mine"))
    new = world.land(1, edit(A, l5="one"))

    bump(world, "--signoff")

    made = world.fork.git("rev-list", "develop..fix").split()
    assert {signoffs(world.fork, f"{c}^!")[0] for c in made if c != new} == {ME}
    assert world.json("carried", "--branch", "fix").json["base"] == new


@pytest.mark.exhaustive
def test_the_key_signs_in_the_llvm_fork_too(bare_world):
    pinned = PinnedFork(bare_world, extra="signoff = true\n")
    pinned.world.land(2, edit(B, l5="two"))

    bump(pinned.world)

    assert signoffs(pinned.world.fork) == signoffs(pinned.clone, f"{pinned.pin()}^!") == [ME]


@pytest.mark.exhaustive
def test_a_run_still_knows_its_signed_commits(world, hub):
    world.land(1, edit(A, l5="one"))
    configure(world, tracking(1, 2, group="both"))
    run(world, "--signoff")
    world.land(2, edit(B, l5="two"))

    run(world, "--signoff")

    assert signoffs(hub.repo, "develop..syncer/auto/group-both") == [ME, ME]
