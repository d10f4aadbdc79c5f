"""Which upstream commits the fork's commits hold, on the shapes that real forks have."""

import pytest

from tests.support.bumps import bump, carried, fates, pick
from tests.support.repos import numbered
from tests.support.world import PREFIX, TEST, A, B

ONE = {A: numbered("a", l5="one")}


def unit_tests(names):
    return "".join(f"TEST({n}) {{\n  make{n}();\n  check{n}();\n}}\n\n" for n in names)


def test_a_hand_pick_with_its_test_elsewhere_is_not_picked_again(bare_world):
    bare_world.upstream.commit("Tests", {TEST: unit_tests("ABCD")})
    world = bare_world.vendor()
    world.land(1, {**ONE, TEST: unit_tests("AXBCD")}, "Add X")
    world.patch("Add X (#1)", {**ONE, TEST: unit_tests("ABCDX")})

    assert fates(carried(world)) == [("pick", "drop")]
    assert world.plan(1).actions == ["skip"]


def test_an_adapted_pick_is_picked_and_its_revert_upstream_is_a_warning(world):
    lines = {f"l{n}": f"theirs {n}" for n in range(5, 10)}
    source = world.land(1, {A: numbered("a", **lines)}, "Fix waits")
    ours = world.patch("Fix waits (#1)", {A: numbered("a", **lines | {"l9": "ours"})})

    change = world.status(1)
    assert (change["fork"], change["next"]) == ("picked", None)
    assert f"it has 9 of upstream's 10 changed lines, adapted in {A}" in change[
        "fork_evidence"
    ].replace(" and ", ", ")

    world.upstream.git("revert", "--no-edit", source)
    [warning] = world.json("status").json["warnings"]
    assert (warning["kind"], warning["fork_commit"]) == ("reverted", ours)


def test_a_commit_made_after_upstreams_revert_that_names_nothing_is_the_forks_own(world):
    world.upstream.git("revert", "--no-edit", world.land(1, ONE))
    world.patch("We need this for gfx950", ONE)

    assert fates(bump(world).json) == [("local", "keep")]
    assert world.read(A) == ONE[A]


def test_a_pick_stays_picked_through_a_rename(world):
    world.land(1, {A: numbered("a", l5="five\none\nmore")})
    world.land(2, {A: (text := numbered("a", l5="five\none\ntwo\nmore"))})
    world.land(3, {A: None, "llvm/z.cpp": text})
    pick(world, 1, 2, 3)

    assert world.status(1)["fork"] == "picked"
    assert world.plan(1).actions == ["skip"]


def test_a_fix_inside_a_pick_follows_upstreams_rename_of_the_new_file(world):
    world.land(1, {"llvm/new.cpp": numbered("n")})
    world.land(2, {"llvm/new.cpp": None, "llvm/newer.cpp": numbered("n")})
    pick(world, 1)
    world.fork.write({world.place("llvm/new.cpp"): numbered("n", l5="our fix")})
    world.fork.git("commit", "-qa", "--amend", "--no-edit")

    bump(world)

    assert world.read("llvm/newer.cpp") == numbered("n", l5="our fix")
    assert not world.fork.has(f"fix:{PREFIX}/llvm/new.cpp")


def test_a_cherry_pick_line_in_upstreams_own_message_is_not_a_second_source(world):
    source = world.land(1, ONE, body=f"(cherry picked from commit {'ab' * 20})")
    world.pick(1)

    assert world.json("check", "fix").json["problems"] == []
    assert carried(world, "--branch", "fix")["patches"][0]["picked_from"] == [source]


def test_a_reverted_pick_without_trailers_does_not_come_back(world):
    world.configure('[[track]]\nref = "1"\n')
    source = world.land(1, ONE, "One")
    world.patch("One (llvm/llvm-project#1)", ONE)
    world.fork.git("revert", "--no-edit", "HEAD")

    assert world.status(1)["fork"] == "reverted"
    assert world.json("run", "--mode", "report").json["branches"] == []
    [patch] = bump(world, "--dry-run").json["patches"]
    assert [undone["commit"] for undone in patch["reverts"]] == [source]


def test_a_sync_that_was_reverted_without_naming_a_commit_stops_the_next_bump(world):
    world.land(1, ONE)
    bump(world)
    world.fork.git("merge", "--no-ff", "-m", "LLVM update", "fix")
    world.fork.git("branch", "-d", "fix")
    world.patch('Revert "LLVM update" (#51)\n\nReverts example/fork#50', {A: numbered("a")})
    world.land(2, {B: numbered("b", l5="two")})

    assert world.fork.sha()[:12] in bump(world, status=4).message


def test_a_bump_asks_about_a_new_file_in_a_directory_that_the_fork_removed(world):
    world.patch("Trim the copy", {"flang/lib/f.cpp": None})
    world.land(1, {"flang/new.cpp": "new\n", **ONE})

    paused = bump(world, status=3)
    paused.worktree.git("rm", "-qf", world.place("flang/new.cpp"))
    world.json("continue")

    assert not world.fork.has(f"fix:{PREFIX}/flang")
    assert world.read(A) == ONE[A]


def test_doctor_holds_the_base_against_the_content(world):
    for number in range(1, 13):
        newest = world.land(number, {A: numbered("a", l5=f"version {number}")})
    world.patch("Update LLVM (#50)", {A: numbered("a", l5="version 12")})

    check = world.base_check(status=None)
    assert check["health"] != "ok"
    assert newest[:12] in check["message"]

    world.fork.commit(f"Record it\n\ngit-subtree-dir: {PREFIX}\ngit-subtree-split: {newest[:7]}")
    assert world.base_check()["health"] == "ok"
    assert carried(world)["base"] == newest


def test_warm_answers_follow_either_side(world):
    source = world.land(1, ONE)
    pick(world, 1)
    first = carried(world)

    assert carried(world) == first
    assert world.json("status").json["warnings"] == []

    world.upstream.git("revert", "--no-edit", source)
    assert [patch["cause"] for patch in carried(world)["patches"]] == ["reverted"]
    assert [one["kind"] for one in world.json("status").json["warnings"]] == ["reverted"]

    world.fork.git("revert", "--no-edit", "HEAD")
    assert carried(world)["patches"] == []
    assert world.json("status").json["warnings"] == []


FIVE = {f"l{n}": f"theirs {n}" for n in range(5, 10)}


def listed_picks(world):
    return [p["picked_from"] for p in carried(world)["patches"] if p["kind"] == "pick"]


def test_lines_that_come_back_by_another_change_do_not_revive_a_reverted_pick(world):
    first = world.land(1, {A: numbered("a", **FIVE)}, "Add a hint")
    world.upstream.git("revert", "--no-edit", first)
    revert = world.upstream.sha()
    lines = {"l5": "theirs 5", "l6": "theirs 6", "l7": "other", "l8": "way"}
    files = {A: numbered("a", **lines), B: numbered("b", **FIVE)}
    stranger = {"GIT_AUTHOR_NAME": "Other", "GIT_AUTHOR_EMAIL": "other@example.invalid"}
    other = world.upstream.commit("Schedule better (#2)", files, env=stranger)
    pick(world, f"{first}^..{revert}", "--allow-reverted")
    pick(world, 2)

    assert listed_picks(world) == [[other]]
    assert world.status(1)["fork"] == "reverted"


def test_a_pick_that_was_backed_out_and_restored_with_changes_is_still_carried(world):
    source = world.land(1, {A: numbered("a", **FIVE)}, "Launch faster")
    world.patch("Launch faster (#1)", {A: numbered("a", **FIVE)})
    world.patch("Revert D123", {A: numbered("a"), B: numbered("b", **FIVE)})
    restored = numbered("a", **FIVE | {"l9": "ours"})
    world.patch("Restore the launcher", {A: restored})

    assert listed_picks(world) == [[source]]
    assert world.status(1)["fork"] == "picked"
    bump(world)
    assert (world.read(A), world.read(B)) == (restored, numbered("b", **FIVE))


def test_the_pick_of_a_reland_is_carried_even_if_it_only_undoes_the_revert(world):
    first = world.land(1, {A: numbered("a", **FIVE), TEST: numbered("t", **FIVE)}, "Fix axes")
    world.land(2, {A: numbered("a")}, 'Revert "Fix axes (#1)"', f"This reverts commit {first}.")
    reland = world.land(3, {A: numbered("a", **FIVE)}, 'Reapply "Fix axes (#1)"')
    world.patch("Our own edit", {A: numbered("a", l1="ours")})
    pick(world, f"{first}^..{reland}", "--allow-reverted")

    assert [reland] in listed_picks(world)
    assert world.status(1)["fork"] == "picked"


@pytest.mark.parametrize("moved_to", [{}, {"llvm/ours.cpp": numbered("b")}])
def test_removing_a_file_again_after_a_sync_is_not_a_revert_of_the_sync(world, moved_to):
    world.patch("Move the file away", {B: None, **moved_to})
    world.land(1, {B: numbered("b", l5="one")})
    if moved_to:
        bump(world)
    else:
        paused = world.json("bump", "--branch", "fix", status=3)
        paused.worktree.git("rm", "--quiet", "--sparse", world.place(B))
        world.syncer("continue")
    world.merge_picks()
    world.land(2, ONE)

    assert fates(bump(world).json) == [("local", "keep")]


def test_a_pick_of_upstreams_revert_ends_a_change_although_its_test_stays(world):
    first = world.land(1, {**ONE, TEST: numbered("t", **FIVE)}, "Forbid it")
    revert = world.land(
        2, {A: numbered("a")}, 'Revert "Forbid it"', f"This reverts commit {first}."
    )
    pick(world, f"{first}^..{revert}", "--allow-reverted")

    status = world.json("status", 1).json
    assert (status["changes"][0]["fork"], status["changes"][0]["next"]) == ("reverted", None)
    assert status["warnings"] == []
