"""A conflict that has been resolved for one branch is not resolved again for the next."""

import pytest

from tests.support.repos import numbered
from tests.support.world import A, B, C

OLD, ADAPTED = numbered("a", l5="old interface"), numbered("a", l5="old interface, fixed")
TARGETS = 'branches = ["release/*"]\n'


@pytest.fixture
def releases(world):
    """Three releases that share an edit with which PR 1 conflicts."""
    world.configure(TARGETS)
    world.fork.git("switch", "-qc", "release/1")
    world.patch("[EXTERNAL] Keep the old interface", {A: OLD})
    world.fork.git("branch", "release/2")
    world.fork.git("branch", "release/3")
    world.fork.git("switch", "-q", "develop")
    world.fix = world.land(1, {A: numbered("a", l5="fixed")}, "Fix the spill")
    return world


def on(world, branch, message, files):
    world.fork.git("switch", "-q", branch)
    commit = world.patch(message, files)
    world.fork.git("switch", "-q", "develop")
    return commit


def adapt(world, branch, files):
    message = f"[EXTERNAL] Fix the spill\n\n(cherry picked from commit {world.fix})"
    return on(world, branch, message, files)


def pick_for_first(world, *flags, status=0):
    return world.pick(1, "--target", "release/1", *flags, status=status)


def test_the_nearest_targets_version_is_taken_and_credited(releases):
    on(releases, "release/2", "[EXTERNAL] Drift away", {C: "drift\n"})
    adapt(releases, "release/2", {A: numbered("a", l5="far")})
    near = adapt(releases, "release/3", {A: ADAPTED, B: "adapted too\n"})

    releases.plan(1, "--target", "release/1", "--no-reuse", status=3)
    [step] = pick_for_first(releases).json["steps"]

    assert step["settled"]["adapted_from"] == {"commit": near, "branch": "release/3"}
    assert [releases.read(A), releases.read(B)] == [ADAPTED, "adapted too\n"]
    assert releases.fork.message("fix").endswith(
        f"(cherry picked from commit {releases.fix})\nUpstream-PR: llvm/llvm-project#1\n"
        f"Upstream-Differs: resolved {A}\nUpstream-Differs: edited {B}\n"
        f"Adapted-From: {near} on release/3\n"
    )
    releases.json("check", "fix")


def test_a_backport_made_by_hand_needs_no_trailer(releases):
    fixed = {A: numbered("a", l5="fixed", l20="new one", l21="new two", l22="new three")}
    releases.upstream.git("reset", "-q", "--hard", "HEAD^")
    releases.land(1, fixed, "Fix the spill")
    adapted = fixed[A].replace("fixed", "old interface, fixed")
    on(releases, "release/2", "[Backport to 2] Fix the `spill` (#40)", {A: adapted})

    pick_for_first(releases)

    assert releases.read(A) == adapted


def test_a_version_that_was_reverted_is_not_taken(releases):
    adapt(releases, "release/2", {A: ADAPTED})
    on(releases, "release/2", "[EXTERNAL] That broke the release", {A: OLD})

    pick_for_first(releases, status=3)


def test_a_commit_that_only_names_it_or_holds_more_is_not_taken(releases):
    on(releases, "release/2", "[EXTERNAL] Work around the lack of #1", {B: "workaround\n"})
    other = releases.land(2, {C: "two\n"})
    both = "".join(f"(cherry picked from commit {commit})\n" for commit in (releases.fix, other))
    on(releases, "release/3", f"[EXTERNAL] Two picks\n\n{both}", {A: ADAPTED, C: "two\n"})

    pick_for_first(releases, status=3)


def test_a_file_that_the_other_target_lacks_still_gets_upstreams_edit(releases):
    releases.upstream.git("reset", "-q", "--hard", "HEAD^")
    releases.fix = releases.land(1, {A: numbered("a", l5="fixed"), B: numbered("b", l5="fixed")})
    on(releases, "release/2", "[EXTERNAL] Drop a file", {B: None})
    adapt(releases, "release/2", {A: ADAPTED})

    pick_for_first(releases)

    assert [releases.read(A), releases.read(B)] == [ADAPTED, numbered("b", l5="fixed")]


def test_one_resolution_frees_every_target_that_nobody_has_worked_on(releases):
    releases.land(2, {B: "two\n"})
    paused = releases.json("pick", 1, 2, "--target", "release/*", status=3).json["targets"]
    branches, desks = ([one[key] for one in paused] for key in ("branch", "worktree"))
    for desk, text in ((desks[0], ADAPTED), (desks[2], "half done\n")):
        (releases.fork.path / desk / releases.place(A)).write_text(text)

    ran = releases.json("continue", "--branch", branches[0])

    assert [other["target"] for other in ran.json["other_targets"]] == ["release/2"]
    assert [releases.read(path, branches[1]) for path in (A, B)] == [ADAPTED, "two\n"]
    assert not (releases.fork.path / desks[1]).exists()
    assert (releases.fork.path / desks[2] / releases.place(A)).read_text() == "half done\n"


def test_an_unreviewed_guess_does_not_spread_by_default(releases):
    releases.land(2, {A: numbered("a", l5="fixed", l15="two")})
    for branch in ("release/1", "release/2"):
        on(releases, branch, "[EXTERNAL] Next to it", {A: OLD.replace("a line 16", "ours")})
    releases.json("pick", 2, "--target", "release/2", "--resolve")

    releases.plan(2, "--target", "release/1", status=3)


@pytest.mark.parametrize("is_reverted", [False, True])
def test_upstreams_own_backport_is_taken(world, is_reverted):
    upstream = world.upstream
    upstream.git("branch", "release/22.x")
    world.land(5, {A: numbered("a", l6="reworked")})
    fix = world.land(7, {A: numbered("a", l5="fixed", l6="reworked")}, "Keep the flag")
    upstream.git("switch", "-q", "release/22.x")
    message = f"Keep the flag (#7)\n\n(cherry picked from commit {fix})"
    copy = upstream.commit(message, {A: numbered("a", l5="fixed")})
    if is_reverted:
        upstream.git("revert", "--no-edit", copy)
    upstream.git("switch", "-q", "main")

    world.pick(7, status=3 if is_reverted else 0)

    if not is_reverted:
        assert world.read(A) == numbered("a", l5="fixed")
        assert f"Adapted-From: {copy} on upstream's release/22.x" in world.fork.message("fix")
        assert world.pick(7).actions == ["skip"]


def test_a_failure_of_git_on_one_target_hides_no_other(releases):
    releases.land(2, {B: "two\n"})
    lock = releases.fork.path / ".git/refs/heads/syncer/onto/release/1/pick-2.lock"
    lock.parent.mkdir(parents=True)
    lock.touch()

    ran = releases.json("pick", 2, "--target", "release/*", status=5)

    assert ["error" in target for target in ran.json["targets"]] == [True, False, False]
