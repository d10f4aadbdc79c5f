"""The commits of a bump, where it goes, and its pauses."""

import pytest

from tests.support.bumps import bump, carried, differences, fates, pick
from tests.support.repos import numbered
from tests.support.review import edit, revert
from tests.support.world import PREFIX, A, B, C

SOMEONE = {"GIT_AUTHOR_NAME": "Zoë", "GIT_AUTHOR_EMAIL": "z@example.invalid"}


def a_month(world):
    """An absorbed pick, a reverted one, one that is still ahead, and a local patch."""
    world.land(1, {**edit(A, l5="one"), "mlir/x": "upstream's\n"})
    gone = world.land(2, edit(B, l5="two"))
    pick(world, 1, 2)
    revert(world, gone)
    target = world.land(3, {"llvm/lib/new.cpp": "new\n", "flang/lib/f.cpp": None})
    world.upstream.commit("Ahead (#4)", edit(C, l5="four"), env=SOMEONE)
    ahead = pick(world, 4)
    return target, ahead, world.patch("[EXTERNAL] Ours", {A: numbered("a", l5="one", l25="ours")})


def described(repo, commit):
    return repo.git("log", "-1", "--format=%an %ae %ad%n%B", commit)


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("shape", ["merge", "single"])
def test_a_subtree(world, shape):
    world.configure(f'[bump]\nshape = "{shape}"\n')
    target, ahead, local = a_month(world)
    world.fork.write({world.place(A): "unsaved\n"})
    fork = world.fork

    ran = bump(world, target)

    assert (ran.json["commits"], ran.json["target"]) == (4, target)
    assert differences(world, target) == {A, C}
    assert differences(world, target, "fix~2") == set()
    assert [described(fork, c) for c in ("fix~", "fix")] == [
        described(fork, c) for c in (ahead, local)
    ]
    assert fork.sha("fix~3") == local
    assert fork.has("fix~2^2") == (shape == "merge")
    assert fork.git("diff", "--name-only", "develop", "fix", "--", ".", f":!{PREFIX}") == ""
    assert (fork.path / world.place(A)).read_text() == "unsaved\n"
    assert fates(carried(world, target, "--branch", "fix")) == [("pick", "keep"), ("local", "keep")]
    assert world.json("check", "fix").json["warnings"] == []
    world.delete_cache()
    world.assert_sound()

    fork.git("checkout", "-qf", "fix")
    newest = world.land(5, {"mlir/x": "again\n"})
    world.sync()
    assert differences(world, newest) == {A}
    assert fork.read("fix", "mlir/x") == numbered("x")


def test_the_squash_commit_is_git_subtrees_own(world):
    world.land(1, edit(A, l5="one"))
    bump(world)
    world.sync()

    ours, stock = (
        world.fork.git("log", "-1", "--format=%T %P %(trailers)", f"{b}^2")
        for b in ("fix", "develop")
    )

    assert ours == stock


def test_a_slow_clock_does_not_hide_the_new_base(world, monkeypatch):
    new = world.land(1, edit(A, l5="one"))
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z")

    bump(world)

    assert carried(world, "--branch", "fix")["base"] == new


def test_a_plain_fork_gets_a_real_merge(bare_world):
    world = bare_world.clone()
    target, ahead, local = a_month(world)

    bump(world, target)

    assert world.fork.git("log", "-1", "--format=%P", "fix").split() == [local, target]
    assert differences(world, target) == {A, C}
    after = carried(world, target, "--branch", "fix")
    assert ([p["commit"] for p in after["patches"]], after["unexplained"]) == ([ahead, local], [])
    assert world.json("check", "fix").json["commits"] == [world.fork.sha("fix")]
    world.delete_cache()
    world.assert_sound()


def test_the_same_call_again_changes_nothing(any_world):
    any_world.land(1, edit(A, l5="one"))
    branch = any_world.json("bump").json["branch"]
    tip = any_world.fork.sha(branch)

    again = any_world.json("bump").json

    assert (again["branch"], again["moved"], any_world.fork.sha(branch)) == (branch, False, tip)


def test_flags_that_come_too_late_are_refused(world):
    ours = world.patch("Ours", edit(B, l5="ours"))
    world.land(1, edit(A, l5="one"))
    bump(world)

    assert "needs no bump" in bump(world, "--drop", ours, status=2).message


def test_with_nowhere_to_go_it_still_names_a_reverted_pick(world):
    gone = world.land(1, edit(A, l5="one"))
    survivor = pick(world, 1)
    revert(world, gone)
    world.sync()

    assert f"carries {survivor[:12]}, which upstream reverted" in world.syncer("bump").out


@pytest.mark.rest_exhaustive
def test_the_revert_of_a_bump_is_not_kept_unasked(any_world):
    world = any_world
    world.land(1, edit(A, l5="one"))
    bump(world)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "-m1", "HEAD")
    new = world.land(2, edit(B, l5="two"))

    assert "reverts an earlier bump" in bump(world, status=4).message
    bump(world, "--drop", "develop")
    assert differences(world, new) == set()


def test_a_dry_run_writes_nothing(world):
    world.patch("Ours", edit(A, l5="ours"))
    world.land(1, edit(A, l5="one"))

    assert fates(bump(world, "--dry-run", status=3).json) == [("local", "refresh")]
    assert not world.fork.has("fix")


def test_keep_and_drop_overrule_it(world):
    target, _, local = a_month(world)
    reverted = carried(world)["patches"][1]["commit"]

    bump(world, target, "--keep", reverted[:9], "--drop", local)

    assert differences(world, target) == {B, C}
    assert "carried patch" in world.json("bump", "--drop", "develop~9", status=2).message


def test_an_old_patch_gets_the_tag_and_only_its_vendored_part(world):
    world.fork.commit("Mend both", {world.place(A): "ours\n", "mlir/x": "ours\n"})
    world.land(1, edit(B, l5="one"))

    bump(world)

    assert world.fork.message("fix") == "[EXTERNAL] Mend both"
    world.json("check", "fix")


def test_a_base_from_the_config_gives_way_to_the_bump(world):
    world.configure(f'[base]\ncommit = "{world.upstream.sha()}"\n')
    new = world.land(1, edit(A, l5="one"))

    bump(world)

    assert carried(world, "--branch", "fix")["base"] == new


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("options", [("--depth=1",), ("--filter=blob:none", "--sparse")])
def test_partial_clones(any_world, options):
    target, *_ = a_month(any_world)
    origin = any_world.fork
    any_world.use_clone_of_fork(*options)

    bump(any_world, target)

    any_world.fork.git("push", "-q", "origin", "fix")
    origin.git("fsck", "--full")
    assert differences(any_world, target) == {A, C}


def test_where_it_goes(world):
    first = world.land(1, edit(A, l5="one"))
    second, third = world.land(2, edit(B, l5="two")), world.land(3, edit(C, l5="three"))

    def target(*args):
        return bump(world, "--dry-run", *args).json["target"]

    assert [target(), target(2), target(first[:9]), target("main~1")] == [
        third,
        second,
        first,
        second,
    ]
    assert target("--to-include", 2, 1) == second
    bump(world, 2)
    assert "only moves forward" in bump(world, 1, status=4).message
    assert "Name one" in bump(world, 1, 2, status=2).message


def test_it_can_keep_clear_of_what_is_reverted_later(world):
    clean = world.land(1, edit(A, l5="one"))
    bad = world.land(2, edit(B, l5="two"))
    bound = world.land(3, edit(C, l5="three"))
    undone = revert(world, bad)

    warned = world.syncer("bump", bound, "--dry-run").out
    chosen = bump(world, bound, "--avoid-reverted", "--dry-run").json

    assert f"{bad[:12]}  Change things (#2)  (in {undone[:12]})" in warned
    assert (chosen["target"], chosen["later_reverts"]) == (clean, [])
    assert bump(world, "--to-include", 3, "--avoid-reverted").json["target"] == undone


def test_it_can_leave_upstream_time_to_revert(world):
    old = world.land(1, edit(A, l5="one"))
    world.upstream.commit("Today", edit(B, l5="two"), env={"GIT_COMMITTER_DATE": ""})
    world.configure("[bump]\nwait_days = 3\n")

    assert bump(world).json["target"] == old


def conflicting(world):
    world.patch("[EXTERNAL] Before", edit(A, l25="ours"))
    world.fork.commit(
        "[EXTERNAL] Clash\n\nWhy.\n", {world.place(B): numbered("b", l5="ours")}, env=SOMEONE
    )
    world.patch("[EXTERNAL] Builds on it", edit(B, l5="ours again"))
    world.patch("[EXTERNAL] After", edit(C, l25="ours"))
    return world.land(1, edit(B, l5="theirs", l25="theirs"))


@pytest.mark.rest_exhaustive
def test_a_conflict_pauses_and_resumes(any_world):
    world = any_world
    target = conflicting(world)

    desk = bump(world, status=3).worktree

    shown = (desk.path / world.place(B)).read_text()
    assert "<<<<<<< upstream\ntheirs\n=======\nours\n>>>>>>> fork\n" in shown
    assert bump(world, status=3).worktree.path == desk.path
    assert "markers" in world.json("continue", status=3).message
    assert "bump is paused" in world.pick(1, status=3).message
    desk.write({world.place(B): numbered("b", l5="ours", l25="theirs")})
    world.delete_cache()
    assert "bump is complete" in world.syncer("continue").out
    assert differences(world, target) == {A, B, C}
    assert world.read(B) == numbered("b", l5="ours again", l25="theirs")
    assert described(world.fork, "fix^{/Why}") == described(world.fork, "develop~2")
    after = carried(world, "--branch", "fix")
    assert (len(after["patches"]), after["unexplained"]) == (4, [])
    assert world.json("check", "fix").json["warnings"] == []


@pytest.mark.exhaustive
def test_a_patch_that_undoes_part_of_a_conflicting_one_is_not_forgotten(world):
    world.patch("Two lines", edit(A, l5="ours", l25="ours"))
    world.patch("One was enough", {**edit(A, l5="ours")})
    world.land(1, edit(A, l5="theirs"))

    bump(world, status=3).worktree.write({world.place(A): numbered("a", l5="both", l25="ours")})
    world.json("continue")

    assert world.read(A) == numbered("a", l5="both")


@pytest.mark.exhaustive
def test_a_refreshed_pick_says_so(world):
    target = world.land(1, edit(A, l5="one"))
    world.land(2, edit(A, l5="two"))
    world.pick(2, status=3).worktree.write({world.place(A): numbered("a", l5="adapted")})
    world.json("continue")
    world.merge_picks()

    bump(world, target, status=3).worktree.write({world.place(A): numbered("a", l5="two")})
    world.json("continue")

    assert world.fork.message("fix") == world.fork.message("develop")
    world.json("check", "fix")


@pytest.mark.exhaustive
def test_a_pick_that_is_reverted_during_the_pause_is_skipped_aloud(world):
    world.patch("Ours", edit(A, l5="ours"))
    target = world.land(1, edit(A, l5="one"))
    later = world.land(2, edit(B, l5="two"))
    pick(world, 2)
    bump(world, target, status=3)
    revert(world, later)

    assert "upstream reverted" in world.json("skip").reasons[-1]
    assert differences(world, target) == set()


def test_skip_and_abort(world):
    target = conflicting(world)
    bump(world, status=3)
    assert "Half a bump" in world.json("abort", "--keep", status=2).message
    world.json("abort")
    assert not world.fork.has("fix")

    bump(world, status=3)
    world.json("skip", status=3)
    world.json("skip")

    assert differences(world, target) == {A, C}
    assert [found["rule"] for found in world.json("check", "fix").json["warnings"]] == ["lost"] * 2
