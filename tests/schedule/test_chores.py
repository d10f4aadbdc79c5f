"""Scheduled bumps, and workarounds."""

import pytest

from tests.support.bumps import PIN, bump, differences, pick, pinning_by_text
from tests.support.fork_hub import ForkHub
from tests.support.repos import numbered
from tests.support.review import configure, edit, revert, tracking
from tests.support.schedule import as_a_person, assert_writes_nothing, on_develop, run
from tests.support.world import A, B, C

BUMPING = "[schedule]\nbump_days = 0\n"


def bump_branch(world):
    return f"syncer/auto/bump-from-{world.upstream.sha()[:12]}"


def test_a_bump_is_proposed_once_and_lands(world, hub):
    branch = bump_branch(world)
    configure(world, BUMPING)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(C, l25="ours"))
    new = world.land(1, edit(A, l5="one"))

    [outcome] = run(world).json["branches"]

    assert (outcome["branch"], outcome["state"], outcome["verdict"]) == (branch, "open", "passed")
    assert differences(world, new, outcome["commit"]) == {C}
    world.land(2, edit(B, l5="two"))
    assert_writes_nothing(world, hub)
    world.json("land", outcome["pr"])
    assert run(world).states == {f"bump-from-{new[:12]}": "open"}


def test_a_bump_waits_for_its_period(world, hub):
    configure(world, "[schedule]\nbump_days = 3650\n")
    world.land(1, edit(A, l5="one"))

    assert run(world).states == {}


@pytest.mark.exhaustive
def test_a_closed_bump_comes_back_only_with_more(world, hub):
    configure(world, BUMPING)
    world.land(1, edit(A, l5="one"))
    hub.tracker.close(hub.tracker.items[run(world).json["branches"][0]["pr"]])

    assert list(run(world).states.values()) == ["closed"]
    world.land(2, edit(B, l5="two"))
    assert list(run(world).states.values()) == ["open"]


@pytest.mark.exhaustive
def test_a_bump_that_conflicts_is_handed_over(world, hub):
    branch = bump_branch(world)
    configure(world, BUMPING)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(A, l5="ours"))
    world.land(1, edit(A, l5="one"))

    trouble = run(world, status=3).json["branches"][0]["trouble"]

    assert (trouble["files"], hub.repo.has(branch)) == ([world.place(A)], False)
    world.json(*trouble["command"].split()[1:], status=3).worktree.write({world.place(A): "both\n"})
    world.json("continue")
    world.json("propose", branch)
    assert list(run(world).states.values()) == ["open"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("by_a_person", [False, True])
def test_a_bump_that_no_longer_merges_is_made_again_unless_a_person_pushed(world, hub, by_a_person):
    branch = bump_branch(world)
    configure(world, BUMPING)
    world.land(1, edit(A, l5="one"))
    world.land(2, edit(A, l5="two"))
    tip = run(world).json["branches"][0]["commit"]
    tip = as_a_person(world, hub, branch, {"mlir/x": "mine\n"}) if by_a_person else tip
    pick(world, 1)
    hub.push("develop")

    [outcome] = run(world, status=3 if by_a_person else 0).json["branches"]

    assert (hub.repo.sha(branch) == tip) == by_a_person
    assert (
        "git merge" in outcome["trouble"]["command"] if by_a_person else outcome["state"] == "open"
    )


def workaround(world, hub, files):
    commit = world.fork.commit("Work around a crash", files)
    hub.push("develop")
    configure(world)
    world.json("track", 1, "--workaround", "HEAD")
    return commit


@pytest.mark.exhaustive
def test_a_workaround_is_undone_once_the_fork_has_the_change(world, hub):
    commit = workaround(world, hub, {"mlir/x": "slow\n", world.place(C): "slow\n"})
    world.land(1, edit(A, l5="one"))
    [picks] = run(world).json["branches"]
    assert world.status()["workaround"]["state"] == "waiting"
    world.json("land", picks["pr"])
    world.fork.git("pull", "-q", "--ff-only", "origin", "develop")
    assert world.status()["next"] == f"git revert {commit[:12]}"
    assert "is no longer needed" in world.syncer("status").out

    [undo] = run(world).json["branches"]

    pull = hub.tracker.items[undo["pr"]]
    assert (undo["branch"], "[UPSTREAM]" in pull.title) == (
        f"syncer/auto/undo-{commit[:12]}",
        False,
    )
    assert "a workaround that waited for upstream's PR" in pull.body
    assert world.fork.git("diff", "--name-only", f"{commit}^", undo["commit"]) == world.place(A)
    assert_writes_nothing(world, hub)
    world.json("land", undo["pr"])
    world.fork.git("pull", "-q", "--ff-only", "origin", "develop")
    assert (world.status()["workaround"]["state"], run(world).states) == ("undone", {})


def test_a_workaround_waits_for_every_change_and_not_for_a_reverted_one(world):
    commit = world.fork.commit("Work around two crashes", {"mlir/x": "slow\n"})
    world.json("track", 1, 2, "--workaround", commit[:8])
    world.land(1, edit(A, l5="one"))
    second = world.land(2, edit(B, l5="two"))

    def state():
        return world.status(1)["workaround"]["state"]

    pick(world, 1)
    assert state() == "waiting"
    pick(world, 2)
    assert state() == "ready"
    revert(world, second)
    assert state() == "waiting"
    assert (
        "commit of the fork" in world.json("track", 3, "--workaround", "f" * 40, status=2).message
    )


def test_a_workaround_that_is_not_merged_yet_is_not_called_gone(world):
    world.fork.git("checkout", "-qb", "side")
    world.json("track", 1, "--workaround", world.fork.commit("Work around", {"mlir/x": "slow\n"}))
    world.land(1, edit(A, l5="one"))

    assert world.status()["workaround"]["state"] == "unknown"


@pytest.mark.exhaustive
def test_a_workaround_that_a_bump_refreshed_is_undone_as_it_is_now(world):
    world.json("track", 1, "--workaround", world.patch("Work around", edit(A, l5="slow")))
    world.land(1, edit(A, l5="one"))
    bump(world, status=3).worktree.write({world.place(A): "slow again\n"})
    world.json("continue")
    world.merge_picks()

    assert world.status()["workaround"]["conflicts"] == []
    assert world.status()["next"] == f"git revert {world.fork.sha()[:12]}"


def test_an_undo_that_conflicts_is_handed_over(world, hub):
    workaround(world, hub, {"mlir/x": "slow\n"})
    world.fork.commit("Build on it", {"mlir/x": "slower\n"})
    world.land(1, edit(A, l5="one"))
    pick(world, 1)
    hub.push("develop")

    assert run(world, status=3).json["branches"][0]["trouble"]["files"] == ["mlir/x"]


def test_a_pin_moves_for_a_tracked_change_and_then_its_workaround_goes(
    bare_world, github, monkeypatch
):
    world = pinning_by_text(bare_world)
    commit = world.fork.commit("Work around a crash", {"lib/pass.cpp": "slow\n"})
    monkeypatch.setenv("GITHUB_TOKEN", ForkHub.TOKEN)
    hub = github.fork = ForkHub(github, world)
    configure(world, tracking(1, workaround=commit))
    wanted = world.land(1, edit(A, l5="one"))
    world.land(2, edit(B, l5="two"))

    [moved] = run(world).json["branches"]
    assert hub.repo.read(moved["branch"], PIN) == f"{wanted}\n"
    assert_writes_nothing(world, hub)
    world.json("land", moved["pr"])

    [undo] = run(world).json["branches"]
    assert hub.repo.read(undo["branch"], "lib/pass.cpp") == "plain\n"


def test_a_possibly_reverted_change_is_left_to_a_person(world, hub):
    world.land(1, {A: numbered("a", l5="one")})
    taker = world.land(2, {A: numbered("a"), B: numbered("other")}, "Rework the pass")
    configure(world, tracking(1))

    ran = run(world)

    assert ran.states == {}
    assert taker[:12] in ran.json["asides"][0]["reason"]
