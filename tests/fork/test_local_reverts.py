"""Reverts of changes that the base has: making them, recognising them, and letting them go."""

import shlex

import pytest

from tests.support.bumps import bump, carried, fates
from tests.support.repos import numbered
from tests.support.world import A, B

PLAIN, FEATURE = {A: numbered("a")}, {A: numbered("a", l5="feature")}
RELANDED = {A: numbered("a", l5="feature", l20="its fix")}


@pytest.fixture
def world(bare_world):
    """A fork whose base has the feature of PR 1."""
    bare_world.feature = bare_world.land(1, FEATURE, "Add the feature")
    bare_world.land(2, {B: numbered("b", l5="other")}, "Do something else")
    return bare_world.vendor()


def revert(world, *args, status=0):
    return world.json("revert", *args, "--branch", "fix", status=status)


def carry_revert(world):
    revert(world, 1)
    world.merge_picks()
    return world.fork.git("log", "-1", "--format=%H", "--grep=Revert").strip()


def revert_upstream(world):
    body = f"This reverts commit {world.feature}."
    return world.land(3, PLAIN, 'Revert "Add the feature (#1)"', body)


def follow(world, warning):
    _, command, *words = shlex.split(warning["next"])
    world.json(command, *words, "--branch", "fix")
    world.merge_picks()


def test_a_revert_has_its_reason_and_is_carried_as_a_revert_of_that_change(world):
    revert(world, 1, "--reason", "It breaks gfx942.")

    assert world.read(A) == PLAIN[A]
    assert world.fork.git("log", "-1", "--format=%B", "fix").split("\n\n") == [
        '[EXTERNAL] Revert "Add the feature (llvm/llvm-project#1)"',
        f"This reverts commit {world.feature}.",
        "It breaks gfx942.",
        f"Upstream-Revert: {world.feature}",
    ]
    world.json("check", "fix")
    world.merge_picks()
    [patch] = carried(world)["patches"]
    assert [(one["commit"], one["pr"]) for one in patch["reverts"]] == [(world.feature, 1)]
    assert world.status(1)["fork"] == "reverted"
    assert revert(world, 1).actions == ["skip"]


def test_a_change_that_the_base_lacks_is_refused(world):
    world.land(3, {A: numbered("a", l5="feature", l25="later")})

    assert revert(world, 3, status=4).reasons == ["the base does not have it"]


def test_only_the_follow_ups_that_are_in_the_way_are_reverted_too(bare_world):
    bare_world.land(1, FEATURE, "Add the feature")
    near = bare_world.land(2, {A: numbered("a", l5="fixed feature")}, "Fix the build after #1")
    bare_world.land(3, {B: numbered("b", l5="fix")}, "Fix a warning after #1")
    world = bare_world.vendor()

    done = revert(world, 1)

    assert done.commits[0] == near
    assert done.actions == ["pick", "pick"]
    assert (world.read(A), world.read(B)) == (PLAIN[A], numbered("b", l5="fix"))


def test_a_conflict_pauses_and_the_resolution_goes_once_upstream_relands(world):
    world.patch("[EXTERNAL] Our own", {A: numbered("a", l5="feature", l6="ours")})
    paused = revert(world, 1, status=3)
    world.pick(1, status=3)
    paused.worktree.write({world.place(A): numbered("a", l6="ours")})
    world.json("continue")
    world.merge_picks()

    assert [bool(patch["reverts"]) for patch in carried(world)["patches"]] == [False, True]
    revert_upstream(world)
    assert carried(world)["patches"][1]["next"] == "drop"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("message", ["This reverts commit {}.", "Back that out"])
def test_one_bump_across_a_revert_and_a_reland_drops_a_revert_made_by_hand(world, message):
    world.patch("[EXTERNAL] Undo\n\n" + message.format(world.feature), PLAIN)
    revert_upstream(world)
    reland = world.land(4, RELANDED, 'Reapply "Add the feature (#1)"')

    [patch] = bump(world).json["patches"]

    assert (patch["next"], world.read(A)) == ("drop", RELANDED[A])
    assert f"reland {reland[:12]}" in patch["reason"]


def test_the_forks_own_edit_inside_a_revert_outlives_it(world):
    message = f"[EXTERNAL] Undo\n\nThis reverts commit {world.feature}."
    world.patch(message, {A: numbered("a", l12="ours")})
    revert_upstream(world)
    world.land(4, RELANDED, 'Reapply "Add the feature (#1)"')

    bump(world)

    assert world.read(A) == numbered("a", l5="feature", l12="ours", l20="its fix")


def test_a_patch_that_removes_a_file_is_the_revert_of_no_commit_in_it(world):
    world.patch("[EXTERNAL] Remove what we do not build", {A: None})

    assert carried(world)["patches"][0]["reverts"] == []


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("kind", ["fixed", "reverted", "relanded"])
def test_status_says_when_a_revert_can_go_and_its_advice_ends_it(world, kind):
    ours = carry_revert(world)
    if kind == "fixed":
        news = world.land(3, RELANDED, "Fix a crash after #1")
        assert fates(carried(world)) == [("local", "keep")]
        assert f"its fix {news[:12]}" in carried(world)["patches"][0]["reason"]
    else:
        news = revert_upstream(world)
    if kind == "relanded":
        news = world.land(4, RELANDED, 'Reapply "Add the feature (#1)"')

    [warning] = world.json("status").json["warnings"]
    assert (warning["kind"], warning["by"]) == (kind, [news])
    assert (warning["fork_commit"], warning["commit"]) == (ours, world.feature)

    follow(world, warning)
    assert world.json("status").json["warnings"] == []
    assert world.copy("develop") == world.upstream.git("rev-parse", "main^{tree}").strip()


def test_a_revert_by_hand_is_still_one_after_a_bump_has_refreshed_it(bare_world):
    def calls(name):
        return {A: numbered("a", l5="\n".join(f"{name}_{n}();" for n in range(6)))}

    change = bare_world.land(10, calls("first"), "Replace an interface")
    world = bare_world.vendor()
    world.patch(f'Revert "Replace an interface"\n\nThis reverts commit {change}.', PLAIN)
    world.land(11, calls("second"), "Rename the calls")
    bump(world, status=3).worktree.write({world.place(A): PLAIN[A]})
    world.json("continue")
    world.merge_picks()

    assert world.status(10)["fork"] == "reverted"


def test_a_revert_outlives_an_unchanged_reland(world):
    carry_revert(world)
    revert_upstream(world)
    reland = world.land(4, FEATURE, 'Reapply "Add the feature (#1)"')
    assert world.json("status").json["warnings"] == []

    [patch] = bump(world).json["patches"]

    assert (patch["next"], world.read(A)) == ("keep", PLAIN[A])
    assert f"relanded unchanged as {reland[:12]}" in patch["reason"]


@pytest.mark.parametrize("differs", [False, True])
def test_a_reland_stays_out_after_the_revert_went_with_upstreams_unless_it_differs(world, differs):
    carry_revert(world)
    revert_upstream(world)
    assert fates(bump(world).json) == [("local", "drop")]
    world.merge_picks()
    files = {**FEATURE, A: FEATURE[A] + "guard\n" * differs}
    reland = world.land(4, files, 'Reapply "Add the feature (#1)"')

    assert bump(world).json["returning"] == [reland] * differs
    assert world.read(A) == (files if differs else PLAIN)[A]
