"""Copying the fork's own commits and PRs from one target to another."""

import pytest

from tests.support.bumps import carried, pick, pinning_by_text
from tests.support.repos import numbered
from tests.support.world import A, B, C

RELEASE, OWN = "release/1", "lib/own.cpp"
exhaustive = pytest.mark.exhaustive


def with_release(world):
    world.fork.commit("Add our own file", {OWN: numbered("own")})
    world.fork.git("branch", RELEASE)
    world.configure('branches = ["release/*"]')
    return world


def backport(world, *args, target=RELEASE, status=0):
    return world.json("backport", *args, "--target", target, status=status)


def merge(world, ran, target=RELEASE):
    world.fork.git("branch", "-f", target, ran.json["branch"])
    world.fork.git("branch", "-D", ran.json["branch"])


@pytest.mark.parametrize("layout", ["vendor", pytest.param("clone", marks=exhaustive)])
def test_a_pr_is_copied_commit_by_commit_and_only_once(bare_world, layout):
    world = with_release(getattr(bare_world, layout)())
    fork, theirs = world.fork, world.land(1, {A: numbered("a", l5="one")})
    fork.commit("Not wanted", {OWN: numbered("own", l1="unwanted")})
    world.pick(1)
    fork.git("switch", "-q", "fix")
    world.patch("[EXTERNAL] A local edit", {B: numbered("b", l5="ours")})
    fork.commit("Use it", {OWN: numbered("own", l1="unwanted", l20="used")})
    fork.git("switch", "-q", "develop")
    fork.git("merge", "--no-ff", "-m", "Merge pull request #7 from us/fix", "fix")
    originals = fork.commits("develop^..fix")

    ran = backport(world, 7)

    branch = ran.json["branch"]
    assert (branch, ran.commits) == (f"syncer/onto/{RELEASE}/backport-7", originals)
    for old, new in zip(originals, fork.commits(f"{RELEASE}..{branch}"), strict=True):
        assert fork.message(new).startswith(fork.message(old).rstrip())
        assert fork.message(new).endswith(f"\nBackported-From: {old}\n")
        assert len({fork.git("log", "-1", "--format=%an %ad", one) for one in (old, new)}) == 1
    assert fork.read(branch, OWN) == numbered("own", l20="used")
    assert world.json("check", branch).json["problems"] == []
    patches = carried(world, "--branch", branch)["patches"]
    assert [(p["kind"], p["picked_from"]) for p in patches[-3:] if OWN not in p["paths"]] == [
        ("pick", [theirs]),
        ("local", []),
    ]
    assert backport(world, 7).actions == ["skip"] * 3
    world.assert_sound()


@exhaustive
def test_propose_aims_at_the_target_and_tells_picks_from_own_work(world):
    with_release(world).land(1, {A: numbered("a", l5="one")})
    picked = pick(world, 1)
    own = world.fork.commit("Fix our pass (#8)", {OWN: numbered("own", l5="fixed")})

    def proposed(ref):
        branch = backport(world, ref).json["branch"]
        return world.json("propose", branch, "--dry-run", "--offline", status=None).json

    of_pick, of_own = proposed(picked), proposed(8)
    assert of_pick["title"].startswith("[UPSTREAM]")
    assert "llvm/llvm-project/pull/1" in of_pick["body"]
    assert f"backported from the fork's {picked}" in of_pick["body"]
    assert "[UPSTREAM]" not in of_own["title"]
    assert f"backported from the fork's {own}" in of_own["body"]
    assert of_pick["problems"] == of_own["problems"] == []


@exhaustive
@pytest.mark.parametrize("path", [OWN, A])
def test_a_conflict_pauses_and_its_resolution_counts_as_the_backport(any_world, path):
    world = with_release(any_world)
    place, fork = path if path == OWN else world.place(path), world.fork
    fork.commit("[EXTERNAL] Earlier", {place: "earlier\n"})
    first = fork.commit("[EXTERNAL] Wanted", {place: "wanted\n"})
    second = world.patch("[EXTERNAL] Also wanted", {C: numbered("c", l5="also")})

    paused = backport(world, second, first, status=3)
    assert paused.json["steps"][0]["conflicts"][0]["path"] == place
    assert backport(world, first, second, status=3).json["worktree"] == paused.json["worktree"]
    assert "markers" in world.json("continue", status=3).message
    paused.worktree.write({place: "resolved\n"})
    done = world.json("continue")

    assert done.actions == ["pick", "pick"]
    assert fork.read(done.json["branch"], place) == "resolved\n"
    world.json("check", done.json["branch"])
    merge(world, done)
    assert backport(world, f"{first}^..develop").actions == ["skip", "skip"]


@exhaustive
def test_a_resolved_pick_says_so_and_abort_leaves_nothing(world):
    with_release(world).land(1, {A: numbered("a", l5="one")})
    theirs = world.land(2, {A: numbered("a", l5="two")})
    picked = pick(world, 1, 2)

    branch = backport(world, picked, status=3).json["branch"]
    world.json("abort")
    assert not world.fork.has(branch)

    backport(world, picked, status=3).worktree.write({world.place(A): numbered("a", l5="two")})
    world.json("continue")
    assert f"Upstream-Differs: resolved {A}" in world.fork.message(branch)
    world.json("check", branch)
    assert carried(world, "--branch", branch)["patches"][0]["picked_from"] == [theirs]


@exhaustive
def test_what_the_target_has_in_another_way_is_skipped(world):
    fork = with_release(world).fork
    world.land(1, {A: numbered("a", l5="one")})
    picked, own = pick(world, 1), fork.commit("Ours", {OWN: numbered("own", l5="ours")})
    world.json("pick", 1, "--branch", RELEASE)
    fork.git("switch", "-q", RELEASE)
    fork.git("cherry-pick", "-x", own)
    fork.commit("Rework it", {OWN: numbered("own", l5="again")})
    world.patch("[EXTERNAL] Rework it", {A: numbered("a", l5="one, and more")})

    assert backport(world, picked, own).actions == ["skip", "skip"]


@exhaustive
def test_a_copy_of_a_copy_is_known_and_a_reverted_one_can_come_again(world):
    fork = with_release(world).fork
    fork.git("branch", "release/2")
    own = fork.commit("Ours", {OWN: numbered("own", l5="ours")})
    merge(world, backport(world, own))
    merge(world, backport(world, RELEASE, target="release/2"), "release/2")
    fork.commit("Rework it", {OWN: numbered("own", l5="again")})

    assert backport(world, "release/2", target="develop").actions == ["skip"]
    assert "already there" in backport(world, own, target="release/2").reasons[0]
    fork.git("switch", "-q", RELEASE)
    fork.git("revert", "HEAD")
    assert backport(world, own).actions == ["pick"]


@exhaustive
def test_a_commit_and_its_revert_are_backported_once(world):
    fork = with_release(world).fork
    fork.commit("Ours", {OWN: numbered("own", l5="ours")})
    fork.git("revert", "HEAD")

    assert backport(world, f"{RELEASE}..develop").actions == ["pick", "pick"]
    assert backport(world, f"{RELEASE}..develop").actions == ["skip", "skip"]


@exhaustive
def test_a_pinning_fork_backports_to_several_targets(bare_world):
    world = with_release(pinning_by_text(bare_world))
    world.fork.git("branch", "release/2")
    world.fork.commit("Ours (#3)", {OWN: numbered("own", l5="ours")})

    backport(world, 3, "--dry-run", target="release/*")
    assert not world.fork.git("branch", "--list", "syncer/*")
    for one in backport(world, 3, target="release/*").json["targets"]:
        assert world.fork.sha(f"{one['branch']}^") == world.fork.sha(one["target"])
        assert world.fork.read(one["branch"], OWN) == numbered("own", l5="ours")
        world.json("check", one["branch"])


@exhaustive
def test_what_is_not_the_forks_own_is_refused(any_world):
    world = with_release(any_world)
    theirs = world.land(1, {A: numbered("a", l5="one")})
    world.json("bump", "--branch", "develop")

    assert "syncer bump" in backport(world, f"{RELEASE}..develop", status=4).message
    assert "pick" in backport(world, theirs, status=2).message
    assert "syncer pick 1" in backport(world, "llvm/llvm-project#1", status=2).message
    assert "PR 1" in backport(world, 1, status=2).message
    assert "OLDER..NEWER" in backport(world, f"develop..{RELEASE}", status=2).message
    assert "not a branch" in backport(world, "nowhere", status=2).message


def test_a_copy_that_the_target_reverted_in_other_words_is_not_already_there(world):
    fork = with_release(world).fork
    own = fork.commit("Mend it (#9)", {OWN: numbered("own", l5="ours")})
    merge(world, backport(world, own))
    fork.git("switch", "-q", RELEASE)
    revert = fork.commit("Unbreak the release (#21)", {OWN: numbered("own")})

    again = backport(world, own)

    assert again.actions == ["pick"]
    assert revert[:12] in again.reasons[0]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("kind", ["own work", "pick", "pick by hand"])
def test_reverted_work_is_refused(world, kind):
    with_release(world).land(1, {A: numbered("a", l5="one")}, "Fold adds")
    if kind == "own work":
        work = world.fork.commit("Mend it", {OWN: numbered("own", l5="ours")})
        revert = world.fork.commit("Unbreak the bots", {OWN: numbered("own")})
    else:
        by_hand = kind != "pick" and world.patch("Fold adds", {A: numbered("a", l5="one")})
        work = by_hand or pick(world, 1)
        revert = world.land(2, {A: numbered("a")}, 'Revert "Fold adds"')

    assert revert[:12] in backport(world, work, status=4).message
    assert not world.fork.git("branch", "--list", "syncer/*")
    assert backport(world, work, "--allow-reverted").actions == ["pick"]


def test_a_refused_series_does_not_start_the_resolver(world):
    with_release(world).fork.commit("Not wanted", {OWN: numbered("own", l5="unwanted")})
    clash = world.fork.commit("Clash", {OWN: numbered("own", l5="wanted")})
    work = world.fork.commit("Mend it", {OWN: numbered("own", l5="wanted", l20="ours")})
    world.fork.commit("Unbreak the bots", {OWN: numbered("own", l5="wanted")})
    started = world.root / "started"
    world.configure(f'branches = ["release/*"]\n[pick]\nresolver = ["touch", "{started}"]')

    assert backport(world, clash, work, "--resolve", status=4).actions == ["conflict", "refuse"]
    assert not started.exists()

    backport(world, clash, "--resolve", status=3)
    assert started.exists()


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("conflicts", [False, True])
def test_the_edits_in_a_prs_merge_are_copied_or_else_refused(world, conflicts):
    fork = with_release(world).fork
    fork.git("switch", "-qc", "topic")
    fork.commit("Guard the loop", {OWN: numbered("own", l5="guard")})
    fork.git("switch", "-q", "develop")
    fork.commit("Other work", {OWN if conflicts else "other": numbered("own", l5="other")})
    fork.git("switch", "-q", "topic")
    fork.run("merge", "--no-commit", "develop")
    edited = fork.commit("Merge develop", {OWN: numbered("own", l5="guard", l20="mended")})
    fork.git("switch", "-q", "develop")
    fork.git("merge", "--no-ff", "-m", "Merge pull request #9 from us/topic", "topic")

    ran = backport(world, 9, status=4 if conflicts else 0)

    if conflicts:
        assert edited[:12] in ran.message
    else:
        assert fork.read(ran.json["branch"], OWN) == numbered("own", l5="guard", l20="mended")


def test_a_conflict_is_proposed_a_resolution_as_in_a_pick(world):
    fork = with_release(world).fork
    fork.git("switch", "-q", RELEASE)
    fork.commit("Older mend", {OWN: numbered("own", l5="old")})
    fork.git("switch", "-q", "develop")
    mend = fork.commit("Mend", {OWN: numbered("own", l6="new")})

    said = world.syncer("backport", mend, "--target", RELEASE, "--branch", "copy", status=3).out
    assert "a resolution is proposed" in said
    assert "undo the whole backport" in said

    backport(world, mend, "--branch", "copy", "--resolve")
    assert fork.read("copy", OWN) == numbered("own", l5="old", l6="new")
    assert "Conflict-Resolved-By: rule (adjacent edits)" in fork.message("copy")


@pytest.mark.parametrize("named", ["a lost commit", "one of the fork's"])
def test_a_trailer_may_name_a_commit_that_upstream_lacks(bare_world, named):
    world = with_release(bare_world.vendor())
    fork = world.fork
    fork.commit("An experiment", {OWN: numbered("own", l1="tried")})
    source = "5a" * 20 if named == "a lost commit" else fork.git("rev-parse", "HEAD").strip()
    world.patch(
        f"[EXTERNAL] A local edit\n\n(cherry picked from commit {source})",
        {B: numbered("b", l5="ours")},
    )

    ran = backport(world, "develop")

    assert ran.actions == ["pick"]
    assert fork.git("diff", "--name-only", ran.json["branch"], "develop").split() == [OWN]
    [problem] = world.json("check", ran.json["branch"], status=1).json["problems"]
    assert problem["message"] == f"upstream has no commit {source[:12]}"
