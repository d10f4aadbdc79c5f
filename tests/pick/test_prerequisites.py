import random

import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, TEST, A, B, C


def needs(ran):
    return [item["commit"] for item in ran.json["prerequisites"]]


@pytest.mark.rest_exhaustive
def test_only_the_commits_that_are_needed_across_files(any_world):
    world = any_world
    deep = world.land(1, {B: numbered("b", l5="one")})
    world.land(2, {A: numbered("a", l25="elsewhere")})
    near = world.land(
        3, {A: numbered("a", l5="three", l25="elsewhere"), B: numbered("b", l5="three")}
    )
    wanted = world.land(4, {A: numbered("a", l5="four", l25="elsewhere")})

    said = world.syncer("plan", 4, status=3).out
    assert "It needs 2 earlier commits" in said
    assert "--build also finds those needed to compile" in said
    assert needs(world.plan(4, status=3)) == [deep, near]

    assert world.pick(4, "--with-deps").commits == [deep, near, wanted]
    assert world.read(A) == numbered("a", l5="four")
    assert world.pick(4, "--with-deps").actions == ["skip"]


def test_the_commit_that_added_or_moved_a_file(world):
    added = world.land(1, {"llvm/lib/new.cpp": numbered("new")})
    world.land(2, {"llvm/lib/new.cpp": None, "llvm/lib/newer.cpp": numbered("new")})
    world.land(3, {"llvm/lib/newer.cpp": numbered("new", l5="three")})

    assert needs(world.plan(3, status=3)) == [added]
    assert set(world.pick(3, "--with-deps").actions) == {"pick"}


def test_a_binary_file(world):
    needed = world.land(1, {A: b"\0one"})
    world.land(2, {A: b"\0two"})

    assert needs(world.plan(2, status=3)) == [needed]


def test_a_prerequisite_that_the_series_itself_undoes(world):
    workaround = world.land(1, {A: numbered("a", l5="workaround")}, "Work around it")
    neighbour = world.land(2, {A: numbered("a", l5="workaround", l6="two")})
    undo = world.upstream.commit(
        f"Revert it\n\nThis reverts commit {workaround}.", {A: numbered("a", l6="two")}
    )

    ran = world.pick(2, undo, "--with-deps")

    assert ran.commits == [workaround, neighbour, undo]
    assert "reverted the prerequisite" not in ran.err
    assert "reverted the prerequisite" in world.plan(2, "--with-deps").err


def test_a_need_of_tests_alone_comes_with_an_exclude_that_works(world):
    source = world.land(1, {A: numbered("a", l5="one")})
    checks = world.land(2, {TEST: numbered("t", l5="regenerated"), C: "two\n"})
    world.land(3, {A: numbered("a", l5="three"), TEST: numbered("t", l5="three")})

    planned = world.plan(3, status=3).json

    assert [(p["commit"], p["tests_only"]) for p in planned["prerequisites"]] == [
        (source, False),
        (checks, True),
    ]
    assert planned["exclude_for_tests"] == [TEST]
    said = world.syncer("plan", 3, status=3).out
    assert f"--exclude {TEST}" in said
    assert f"also drops the wanted change's own edits to {TEST}" in said
    assert planned["own_tests_excluded"] == [TEST]
    assert len(world.pick(3, "--with-deps", "--exclude", TEST).commits) == 2


def test_the_forks_own_patch_is_named_and_the_rest_is_still_searched(world):
    ours = world.patch("Ours", {A: numbered("a", l5="ours")})
    world.patch("Harmless", {A: numbered("a", l5="ours", l25="ours")})
    blocked = world.land(1, {A: numbered("a", l5="one")})
    needed = world.land(2, {B: numbered("b", l5="two")})
    world.land(3, {B: numbered("b", l5="three")})

    ran = world.pick(1, 3, "--with-deps", status=3)

    assert [(o["commit"], o["patches"]) for o in ran.json["obstacles"]] == [(blocked, [ours])]
    assert needs(ran) == [needed]
    assert world.json("skip").actions == ["skip", "pick", "pick"]


def test_commits_that_the_fork_has_are_not_asked_for(world):
    for number in (1, 2, 3):
        last = world.land(number, {A: numbered("a", l5=number)})
    world.pick(1)

    assert needs(world.plan(3, "--branch", "fix", status=3)) == [world.upstream.sha(f"{last}^")]


def test_the_bound_is_said(world):
    for number in range(1, 6):
        world.land(number, {A: numbered("a", l5=number)})
    world.configure("[pick]\nmax_prerequisites = 3\n")

    assert "stopped at its bound of 3" in world.syncer("plan", 5, "--with-deps", status=3).out
    assert len(needs(world.plan(4, status=3))) == 3


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_the_set_is_enough_and_minimal_by_gits_own_verdict(bare_world, seed):
    world, dice = bare_world.clone(), random.Random(seed)
    texts = {path: FILES[path].splitlines(keepends=True) for path in (A, B)}
    for number in range(1, 21):
        for path in dice.sample([A, B], dice.choice([1, 1, 2])):
            at = dice.randrange(len(texts[path]))
            texts[path][at : at + dice.randrange(3)] = [
                f"{number} {n}\n" for n in range(dice.randrange(1, 3))
            ]
        world.land(number, {path: "".join(rows) for path, rows in texts.items()})
    world.fork.git("fetch", "-q", world.upstream.path)

    def clean(commits):
        world.fork.git("checkout", "-qf", "--detach", "develop")
        failed = world.fork.run("cherry-pick", "--keep-redundant-commits", *commits).returncode
        world.fork.run("cherry-pick", "--abort")
        return not failed

    series = world.plan(18, 19, 20, "--with-deps")

    assert clean(series.commits)
    assert needs(series)
    for left_out in needs(series):
        assert not clean([commit for commit in series.commits if commit != left_out])


def test_an_edit_from_before_a_rename(world):
    needed = world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {A: None, "llvm/lib/moved.cpp": numbered("a", l5="one")})
    world.land(3, {"llvm/lib/moved.cpp": numbered("a", l5="one", l6="three")})

    assert needs(world.plan(3, status=3)) == [needed]


def test_the_follow_ups_of_a_prerequisite(world):
    world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {A: numbered("a", l5="two")})
    world.land(3, {B: numbered("b", l5="three")})
    fix = world.land(4, {B: numbered("b", l5="four")}, "Fix a crash after #1")

    assert [item["commit"] for item in world.plan(2, "--with-deps").json["follow_ups"]] == [fix]
    ran = world.pick(2, "--with-deps", "--with-fixes")

    assert [step["pr"] for step in ran.json["steps"]] == [1, 2, 3, 4]


def test_a_candidate_that_conflicts_and_is_not_needed_is_left_out(world):
    world.patch("Ours", {B: numbered("b", l9="ours")})
    needed = world.land(1, {A: numbered("a", l5="helper")})
    tried = world.land(2, {A: numbered("a", l5="helper", l20="tried"), B: numbered("b", l9="x")})
    world.upstream.git("revert", "--no-edit", tried)
    wanted = world.land(4, {A: numbered("a", l5="fixed", l20="fixed")})

    assert world.pick(4, "--with-deps").commits == [needed, wanted]


def test_advice_gives_the_size_of_what_it_would_bring(world):
    world.land(1, {A: numbered("a", l5="one"), "llvm/lib/big.cpp": numbered("big", 500)})
    world.land(2, {A: numbered("a", l5="two")})

    assert (
        "502 changed lines in 2 files, for a change of 2" in world.syncer("plan", 2, status=3).out
    )
