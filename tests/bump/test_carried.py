"""What `carried` says of each patch, and the series that it exports."""

import os
import re
import shutil
from pathlib import Path

import pytest

from syncer.git.merge import Merger
from tests.support.bumps import bump, carried, differences, fates, pick
from tests.support.repos import Link, Script, numbered
from tests.support.review import edit, revert
from tests.support.world import FILES, PREFIX, TEST, A, B, C


@pytest.mark.rest_exhaustive
def test_each_fate(any_world):
    world = any_world
    absorbed = world.land(1, edit(A, l5="one"))
    reverted = world.land(2, edit(B, l5="two"))
    target = world.land(3, edit(C, l20="upstream's"))
    world.land(4, edit(A, l5="one", l15="four"))
    pick(world, 1, 2, 4)
    local = world.patch("Ours", edit(C, l20="ours"))
    revert(world, reverted)

    report = carried(world, target)

    assert fates(report) == [("pick", "drop")] * 2 + [("pick", "keep"), ("local", "refresh")]
    first, *_, last = report["patches"]
    assert (first["picked_from"], first["pr"], first["cause"]) == ([absorbed], 1, "absorbed")
    assert (last["commit"], last["conflicts"]) == (local, [world.place(C)])
    assert [one["commit"] for one in report["later_reverts"]] == [reverted]
    assert [p["cause"] for p in carried(world)["patches"]] == [
        "absorbed",
        "reverted",
        "absorbed",
        None,
    ]
    assert report["unexplained"] == []


def test_a_pick_that_is_reverted_beyond_the_target_is_dropped(world):
    target = world.land(1, edit(A, l5="one"))
    later = world.land(2, edit(B, l5="two"))
    pick(world, 2)
    revert(world, later)

    assert fates(carried(world, target)) == [("pick", "drop")]


@pytest.mark.parametrize(("relanded", "fate"), [("two", "keep"), ("mended", "drop")])
def test_a_pick_that_is_relanded_beyond_the_target(world, relanded, fate):
    first = world.land(2, edit(B, l5="two"), title="Fold")
    pick(world, 2)
    target = revert(world, first)
    reland = world.upstream.commit(
        f"Reland Fold\n\nThis restores commit {first}.", edit(B, l5=relanded)
    )

    [patch] = carried(world, target)["patches"]

    assert patch["next"] == fate
    assert (f"syncer pick {reland[:12]}" in patch["reason"]) == (fate == "drop")


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("message", ["Backport a fix", "Take LLVM PR #1", "Fold (#1)"])
@pytest.mark.parametrize("then", ["rewritten", "reverted"])
def test_a_pick_by_hand_with_no_trailer(world, message, then):
    commit = world.land(1, {**edit(A, l5="one"), TEST: "left out by hand\n"}, title="Fold")
    world.patch(message, edit(A, l5="one"))
    world.land(2, edit(A, l5="again")) if then == "rewritten" else revert(world, commit)

    assert fates(carried(world)) == [("pick", "drop")]


def test_a_pick_by_hand_is_found_though_upstream_edited_the_line_beside_it(world):
    lines = {"l5": "five", "l6": "six", "l7": "seven"}
    world.patch("Backport a fix", edit(A, **lines))
    world.land(1, edit(A, l4="four"))
    world.land(2, edit(A, l4="four", **lines))

    assert fates(carried(world)) == [("pick", "drop")]


def test_a_local_patch_that_only_names_a_change_is_kept(world):
    commit = world.land(1, edit(A, l5="one"))
    world.patch(f"Get ready for #1, which is {commit}", edit(A, l25="ours"))

    assert fates(carried(world)) == [("local", "keep")]


def test_local_patches_that_went_upstream_as_one(world):
    world.patch("First try", edit(A, l5="first"))
    world.patch("Second try", edit(A, l5="second"))
    world.land(1, edit(A, l5="second", l25="and more"))

    assert [fate for _, fate in fates(carried(world))] == ["drop", "drop"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("then", ["absorbed", "reverted"])
@pytest.mark.parametrize("own", [edit(A, l5="one", l25="ours"), edit(B, l25="ours")])
def test_the_forks_own_fix_survives_the_pick_that_it_was_squashed_into(any_world, then, own):
    world = any_world
    commit = world.land(1, edit(A, l5="one"))
    world.patch(f"Fold\n\n(cherry picked from commit {commit})", {**edit(A, l5="one"), **own})
    new = world.land(2, edit(C, l5="two")) if then == "absorbed" else revert(world, commit)

    bump(world)

    assert differences(world, new) == set(own)
    assert ("one" in world.read(A).split(), "ours" in world.read(*own)) == (
        then == "absorbed",
        True,
    )
    assert fates(carried(world, "--branch", "fix")) == [("local", "keep")]


def test_what_is_left_of_a_pick_is_the_same_when_it_comes_from_the_cache(world):
    one, two = world.land(1, edit(A, l5="one")), world.land(2, edit(C, l5="two"))
    folded = {**edit(A, l5="one"), **edit(B, l25="ours")}
    world.patch(f"Fold\n\n(cherry picked from commit {one})", folded)
    world.patch(f"Adapt\n\n(cherry picked from commit {two})", edit(C, l5="two", l25="ours"))
    first = carried(world)

    assert fates(first) == [("pick", "keep")] * 2
    assert carried(world) == first

    new = revert(world, two)
    bump(world)

    assert differences(world, new) == {B, C}
    assert world.read(C) == numbered("c", l25="ours")


def test_one_reverted_pick_comes_out_of_a_squashed_pull_request(world):
    target = world.land(9, edit(C, l5="nine"))
    kept, gone = world.land(1, edit(A, l5="one")), world.land(2, edit(A, l5="two"))
    trailers = "".join(f"(cherry picked from commit {commit})\n" for commit in (kept, gone))
    world.patch(f"[EXTERNAL] Two picks\n\n{trailers}", edit(A, l5="two"))
    revert(world, gone)

    bump(world, target)

    assert world.read(A) == numbered("a", l5="one")
    assert (kept in world.fork.message("fix"), gone in world.fork.message("fix")) == (True, False)


def test_what_remains_of_a_squash_keeps_a_number_that_starts_as_the_absorbed_one(world):
    target = world.land(1, edit(A, l5="one"))
    world.land(12, edit(B, l5="twelve"))
    world.pick(1, 12)
    messages = "".join(map(world.fork.message, ("fix~", "fix")))
    world.fork.git("branch", "-D", "fix")
    world.patch(f"[EXTERNAL] Two\n\n{messages}", {**edit(A, l5="one"), **edit(B, l5="twelve")})

    bump(world, target)

    numbers = re.findall("^Upstream-PR: .*#(.*)", world.fork.message("fix"), re.MULTILINE)
    assert numbers == ["12"]


def test_a_resolved_pick_goes_with_its_resolution(world):
    world.land(1, edit(A, l5="one"))
    new = world.land(2, edit(A, l5="two"))
    world.pick(2, status=3).worktree.write({world.place(A): numbered("a", l5="adapted")})
    world.json("continue")
    world.merge_picks()

    bump(world)

    assert differences(world, new) == set()


@pytest.mark.parametrize(
    "own",
    [numbered("a", l5="adapted\nours"), numbered("a", l25="ours"), Script(numbered("a", l5="two"))],
    ids=["beside the resolution", "in place of it", "a mode"],
)
def test_more_than_a_resolution_does_not_go_silently(world, own):
    world.land(1, edit(A, l5="one"))
    commit = world.land(2, edit(A, l5="two"))
    world.patch(f"Fold\n\n(cherry picked from commit {commit})", {A: own})

    assert fates(carried(world)) != [("pick", "drop")]


def test_the_forks_own_work_survives_a_pick_of_an_open_pr(world, github):
    [head] = github.open(7, [("Fold", edit(A, l5="early"))])
    world.pick(7, "--allow-open")
    world.patch(world.fork.message("fix"), {**edit(A, l5="early"), B: "ours\n"})
    world.fork.git("branch", "-D", "fix")
    new = world.land(7, edit(A, l5="as it landed"))

    bump(world)

    assert (differences(world, new), head in world.fork.message("fix")) == ({B}, False)


@pytest.mark.parametrize("when", ["before upstream", "after its revert"])
def test_the_forks_own_copy_of_a_reverted_change_stays(world, when):
    if when == "before upstream":
        world.patch("Mend our crash", edit(A, l5="one"))
    revert(world, world.land(1, edit(A, l5="one"), title="Fold"))
    if when == "after its revert":
        world.patch("Reapply the fold, which gfx950 needs", edit(A, l5="one"))

    assert [fate for _, fate in fates(carried(world))] == ["keep"]


@pytest.mark.exhaustive
def test_a_pick_is_followed_through_a_rename_to_its_revert(bare_world):
    world, renamed = bare_world.clone(), "llvm/lib/renamed.cpp"
    target = world.land(1, {A: None, renamed: FILES[A]})
    later = world.land(2, {renamed: numbered("a", l5="two")})
    pick(world, 2)
    bump(world, target)
    world.merge_picks()
    new = revert(world, later)

    bump(world)

    assert differences(world, new) == set()


def test_git_is_asked_once_where_a_file_of_many_patches_has_gone(world, monkeypatch):
    moved, sought, real = "llvm/src/a.cpp", [], Merger._merge_whole_trees
    world.patch("One", edit(A, l5="one"))
    world.patch("Two", edit(A, l5="one", l15="two") | edit(C, l5="two"))
    world.patch("Three", edit(B, l5="three"))
    world.patch("Four", edit(B, l5="four") | edit(A, l5="one", l15="two", l25="four"))
    world.land(1, {A: None, moved: numbered("a", l10="theirs"), B: None})
    monkeypatch.setattr(
        Merger,
        "_merge_whole_trees",
        lambda merger, patch, onto: sought.extend(patch.paths) or real(merger, patch, onto),
    )

    conflicts = [patch["conflicts"] for patch in carried(world)["patches"]]
    paused = bump(world, status=3)

    assert conflicts == [[], [], [world.place(B)], [world.place(B)]]
    assert sought == [A]
    assert world.read(moved) == numbered("a", l5="one", l10="theirs", l15="two")
    assert (paused.worktree.path / world.place(B)).read_text() == numbered("b", l5="three")


def test_a_reverted_pick_that_a_merge_buried_is_left_to_a_person(world):
    gone = world.land(1, edit(A, l5="one"), title="Fold")
    buried = pick(world, 1)
    revert(world, gone)
    world.land(2, edit(A, l5="two"))
    world.fork.run("subtree", "pull", "--squash", "-P", PREFIX, world.upstream.path, "main")
    world.patch("Sync", edit(A, l5="one and two"))
    world.land(3, edit(B, l5="three"))

    assert f"part of {buried[:12]}" in world.syncer("bump", status=3).out


def test_a_pick_that_the_fork_undid_stays_out_until_its_revert_is_dropped(world):
    commit = world.land(1, edit(A, l5="one"))
    world.fork.git("revert", "--no-edit", pick(world, 1))
    [dropped] = bump(world, "--dry-run", "--drop", commit[:12]).json["patches"]
    assert (dropped["next"], dropped["cause"]) == ("drop", "asked")

    bump(world)

    assert "one" not in world.read(A)
    assert world.json("check", "fix").json["problems"] == []
    [patch] = carried(world, "--branch", "fix")["patches"]
    assert [undone["commit"] for undone in patch["reverts"]] == [commit]


@pytest.mark.exhaustive
def test_keeping_out_a_change_that_upstream_built_on_pauses_the_bump(world):
    world.land(1, edit(A, l5="one"))
    world.fork.git("revert", "--no-edit", pick(world, 1))
    world.patch("Our own", edit(B, l5="ours"))
    world.land(2, edit(A, l5="one and two"))

    world.syncer("bump", "--branch", "fix", status=3)
    world.syncer("skip")

    assert "one and two" in world.read(A)
    assert "ours" in world.read(B)


def test_a_pick_that_a_bump_was_asked_to_drop_stays_out_of_the_next(world):
    first = world.land(1, edit(B, l5="one"))
    world.land(2, edit(A, l5="two"))
    bump(world, first, "--drop", pick(world, 2))
    world.merge_picks()

    bump(world)

    assert "two" not in world.read(A)


def test_a_pick_that_the_fork_undid_after_upstream_did_comes_back_with_the_reland(world):
    commit = world.land(1, edit(A, l5="one"), title="Fold")
    picked = pick(world, 1)
    revert(world, commit)
    world.fork.git("revert", "--no-edit", picked)
    world.land(3, edit(A, l5="one"), title='Reapply "Fold (#1)"')

    assert bump(world).json["patches"] == []
    assert "one" in world.read(A)


@pytest.mark.exhaustive
def test_a_fix_that_cannot_be_told_from_a_reverted_pick_is_left_to_a_person(world):
    world.land(1, edit(A, l5="one"))
    gone = world.land(2, edit(A, l5="two"))
    world.patch(f"Fold\n\n(cherry picked from commit {gone})", edit(A, l5="adapted", l25="ours"))
    revert(world, gone)
    world.land(3, {A: FILES[A]}, title="Simplify")

    paused = bump(world, status=3)

    assert "reverted change" in paused.json["steps"][0]["conflicts"][0]["kind"]
    assert "undecided" in world.json("continue", status=3).message


@pytest.mark.exhaustive
def test_a_base_of_its_own_decides_on_its_own_commits_but_not_on_upstreams(bare_world):
    staging = bare_world.upstream.clone(bare_world.root / "staging")
    world = bare_world.vendor(staging, f'[base]\nurl = "{staging.path}"\nbranch = "main"\n')
    taken, refused = world.land(1, edit(A, l5="one")), world.land(2, edit(B, l5="two"))
    pick(world, taken, refused)
    staging.commit("Add a library", {"amd/lib": "text\n"})
    own = staging.commit("Tune it", edit(C, l5="tuned"))
    world.patch(f"Tune it\n\n(cherry picked from commit {own})", edit(C, l5="tuned"))
    staging.git("revert", "--no-edit", own)
    staging.git("pull", "-q", "--no-rebase")
    staging.git("revert", "--no-edit", refused)

    bump(world)

    assert fates(carried(world)) == [("pick", "drop"), ("pick", "keep"), ("pick", "drop")]
    assert world.read(C) == FILES[C]
    assert world.fork.read("fix", f"{PREFIX}/amd/lib") == "text\n"
    assert [world.read(path) for path in (A, B)] == [
        *edit(A, l5="one").values(),
        *edit(B, l5="two").values(),
    ]


def years_by_hand(world):
    """A pick without a trailer, a pull that was resolved by hand, and a patch that was undone."""
    stale = world.land(1, edit(A, l5="one"), title="Fold")
    world.patch("[external] Fold", edit(A, l5="one"))
    two_files = world.patch("Ours in two files", {**edit(B, l5="ours"), **edit(C, l5="ours")})
    revert(world, stale)
    world.land(2, edit(B, l5="theirs"))
    world.fork.run("subtree", "pull", "--squash", "-P", PREFIX, world.upstream.path, "main")
    world.patch("Sync", edit(B, l5="both"))
    tried = world.patch("Try this", {TEST: numbered("t", l5="tried")})
    world.fork.git("revert", "--no-edit", tried)
    world.land(3, {"mlir/x": "new\n"})
    return two_files


def test_a_fork_from_before_the_tool(world):
    two_files = years_by_hand(world)

    report = carried(world, "--diff")

    assert fates(report) == [("pick", "drop"), ("local", "keep")]
    assert (report["patches"][1]["commit"], report["patches"][1]["paths"]) == (
        two_files,
        [world.place(C)],
    )
    assert report["unexplained"] == [world.place(B)]
    assert "\n-theirs\n+both\n" in report["diff"]
    assert f"+++ b/{world.place(B)}" in world.syncer("carried", "--diff").out


def test_what_is_unexplained_becomes_a_commit(world):
    years_by_hand(world)

    ran = world.syncer("bump", "--branch", "fix")

    assert "No commit explains these" in ran.out
    assert differences(world, "HEAD") == {B, C}
    assert carried(world, "--branch", "fix")["unexplained"] == []


@pytest.mark.exhaustive
def test_what_is_unexplained_is_dropped_only_on_request(world):
    years_by_hand(world)

    bump(world, "--drop", "unexplained")

    assert differences(world, "HEAD") == {C}
    assert [found["rule"] for found in world.json("check", "fix").json["warnings"]] == ["lost"]


def test_a_revert_that_leaves_a_line_behind_cancels_nothing(world):
    lines = {f"l{n}": "ours" + str(n) for n in range(1, 12)}
    world.patch("Many lines", edit(A, **lines))
    world.patch('Revert "Many lines"', edit(A, l1="ours1"))
    world.land(1, edit(B, l5="one"))

    bump(world)

    assert world.read(A) == numbered("a", l1="ours1")


def test_the_exported_series_replays_on_the_base(world, tmp_path):
    years_by_hand(world)
    odd = {
        "a é.txt": "one\r\ntwo\r\n",
        "bin": b"\0\1",
        "run": Script("x\n"),
        "to": Link("run"),
        C: None,
    }
    world.patch("[AMDGPU] Odd files\n\nFrom: nobody\n---\ndiff --git a/x b/x\nThe end.\n", odd)
    world.patch("Edit a CRLF file", {"a é.txt": "one\r\nthree\r\n"})

    report = carried(world, "--export", tmp_path / "out")

    world.upstream.git("checkout", "-q", report["base"])
    world.upstream.git("am", "-k", *report["exported"])
    assert world.upstream.sha("HEAD^{tree}") == world.copy("develop")
    assert world.upstream.message("HEAD^").split() == world.fork.message("HEAD^").split()
    authors = (
        repo.git("log", "-2", "--format=%an %ae %ai") for repo in (world.upstream, world.fork)
    )
    assert len(set(authors)) == 1
    assert (
        "not an empty directory"
        in world.json("carried", "--export", tmp_path / "out", status=2).message
    )


def test_a_warm_forecast_follows_the_users_attributes_and_outlives_its_merged_files(world):
    world.land(1, edit(A, l5="theirs"))
    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    world.patch("[EXTERNAL] More of ours", edit(A, l5="ours", l20="more"))
    assert fates(carried(world)) == [("local", "refresh"), ("local", "keep")]
    attributes = Path.home() / ".config/git/attributes"
    attributes.parent.mkdir(parents=True)

    attributes.write_text("*.cpp merge=union\n")
    assert fates(carried(world)) == [("local", "keep"), ("local", "keep")]

    attributes.unlink()
    [merged] = Path(os.environ["XDG_CACHE_HOME"]).glob("syncer/repositories/*/objects/merged")
    shutil.rmtree(merged)
    assert "ours" in bump(world, status=3).worktree.path.joinpath(world.place(A)).read_text()


def test_what_conflicted_on_one_base_has_no_say_in_the_next(world):
    world.patch("One", edit(A, l5="one"))
    world.patch("Two", edit(A, l5="one and two"))
    world.patch("Three", edit(A, l5="one and two", l15="three"))
    clashing = world.land(1, edit(A, l5="theirs"))
    clear = world.land(2, edit(A, l25="moved away"), title="Do it elsewhere")

    forecasts = [carried(world, target) for target in (clashing, clear, clashing)]
    bump(world, clear)

    nexts = [[patch["next"] for patch in forecast["patches"]] for forecast in forecasts]
    assert nexts == [["refresh", "refresh", "keep"], ["keep"] * 3, ["refresh", "refresh", "keep"]]
    assert world.read(A) == numbered("a", l5="one and two", l15="three", l25="moved away")


def test_a_patch_is_cancelled_by_a_revert_that_comes_after_its_block_was_cached(world, monkeypatch):
    monkeypatch.setattr("syncer.patches.survival._BLOCK", 2)
    first, second = world.patch("One", edit(A, l5="one")), world.patch("Two", edit(B, l5="two"))
    third = world.patch("Three", edit(C, l5="three"))
    listed = []

    for undone in (first, third):
        listed.append([patch["commit"] for patch in carried(world)["patches"]])
        world.fork.git("revert", "--no-edit", undone)

    assert listed == [[first, second, third], [second, third]]
    assert [patch["commit"] for patch in carried(world)["patches"]] == [second]


def test_a_bump_keeps_the_cached_merges_that_it_uses_until_it_ends(world, monkeypatch):
    monkeypatch.setattr("syncer.git.scratch._KEPT_PACKS", 1)
    monkeypatch.setattr("syncer.bump.rebase._WORTH_A_PACK", 1)
    world.patch("Ours", edit(A, l5="ours") | edit(B, l5="ours"))
    world.land(1, edit(A, l25="theirs"))
    carried(world)
    world.land(2, edit(B, l25="theirs"))

    bump(world)

    assert world.read(A) == numbered("a", l5="ours", l25="theirs")
    assert len(list(Path(os.environ["XDG_CACHE_HOME"]).glob("**/merged/pack/*.pack"))) == 1
