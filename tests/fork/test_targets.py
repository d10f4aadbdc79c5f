"""One config for several of the fork's branches."""

import shlex

import pytest

from tests.support.repos import numbered
from tests.support.world import A, B, C

RELEASE = "release/1"
FOR_RELEASE = f"syncer/onto/{RELEASE}/pick-1"


@pytest.fixture
def world(world):
    """Two releases that left before develop's edit to A, and upstream's PRs 1 and 2."""
    world.fork.git("branch", RELEASE)
    world.fork.git("branch", "release/2")
    world.patch("[EXTERNAL] Only on develop", {A: numbered("a", l5="ours")})
    world.land(1, {B: numbered("b", l5="one")})
    world.land(2, {A: numbered("a", l5="two")})
    configure(world)
    return world


def configure(world, extra=""):
    world.configure(f'branches = ["release/*"]\n{extra}')


def states(ran):
    return {t["branch"]: {c["pr"]: c["fork"] for c in t["changes"]} for t in ran.json["targets"]}


def test_each_target_gets_a_branch_that_remembers_it(world):
    assert world.json("pick", 1).json["branch"] == "syncer/pick-1"
    assert world.json("pick", 1, "--target", RELEASE).json["branch"] == FOR_RELEASE
    world.json("pick", 1, "--target", RELEASE, "--branch", "mine")
    world.configure()

    assert world.fork.sha(f"{FOR_RELEASE}^") == world.fork.sha(RELEASE)
    assert world.json("plan", 2, "--branch", "mine").actions == ["pick"]
    assert (
        f"is for {RELEASE}"
        in world.json("pick", 2, "--branch", "mine", "--target", "develop", status=2).message
    )


def test_a_branch_made_by_hand_is_checked_against_the_nearest_target(world):
    world.fork.git("switch", "-q", RELEASE)
    world.fork.commit("Untagged, and on the release already", {world.place(C): "c\n"})
    world.fork.git("switch", "-qc", "mine")
    world.patch("[EXTERNAL] Mine", {B: "b\n"})

    world.json("check")
    world.json("check", "--target", "develop", status=1)


def test_a_conflict_on_one_target_does_not_hold_up_the_others(world):
    ran = world.json("pick", 2, "--target", "develop", "--target", "release/*", status=3)

    results = {one["target"]: one["steps"][0]["action"] for one in ran.json["targets"]}
    assert results == {"develop": "conflict", RELEASE: "pick", "release/2": "pick"}
    assert world.read(A, "syncer/onto/release/2/pick-2") == numbered("a", l5="two")


def test_status_of_several_targets_names_each_possible_revert_and_fix_once(world):
    fix = world.land(3, {B: numbered("b", l5="mended")}, "Fix a crash")
    world.land(4, {C: numbered("c", l5="four")})
    taker = world.land(5, {C: numbered("c"), "llvm/new.cpp": numbered("new")}, "Rework the pass")

    out = " ".join(world.syncer("status", 1, 2, 4).out.split())

    assert out.count(f"#1 possibly fixed in {fix[:12]} Fix a crash (#3)") == 1
    assert out.count(f"#4 possibly reverted in {taker[:12]} Rework the pass (#5)") == 1
    assert "#2 possibly" not in out


def test_status_has_a_column_for_each_target_and_its_advice_works(world):
    world.json("track", 1, "--target", "develop", "--target", "release/*")
    world.json("track", 2, "--target", RELEASE)

    rows = [row.split() for row in world.syncer("status").out.splitlines()]
    assert ["change", "upstream", "develop", RELEASE, "release/2", "subject"] in rows
    assert ["#2", "landed", "-", "absent", "-", "Change", "things", "(#2)"] in rows

    for target in world.json("status").json["targets"]:
        for change in target["changes"][-1:]:
            branch = world.json(*shlex.split(change["next"])[1:]).json["branch"]
            world.fork.git("update-ref", f"refs/heads/{target['branch']}", branch)
    assert states(world.json("status")) == {
        "develop": {1: "picked"},
        RELEASE: {1: "absent", 2: "picked"},
        "release/2": {1: "picked"},
    }


def test_tracking_for_one_more_target_keeps_the_others(world):
    world.json("track", 1)
    world.json("track", 1, "--target", RELEASE)

    wanted = {"develop": {1: "absent"}, RELEASE: {1: "absent"}, "release/2": {}}
    assert states(world.json("status")) == wanted


def test_a_workflow_tells_the_target_of_its_detached_checkout(world, monkeypatch):
    world.fork.git("switch", "-q", "--detach", RELEASE)
    world.fork.commit("Untagged, and on the release already", {world.place(C): "c\n"})
    world.fork.git("branch", "-f", RELEASE)
    mine = world.patch("[EXTERNAL] Mine", {B: "b\n"})
    world.use_clone_of_fork("--single-branch", "-b", "develop")
    configure(world)
    world.fork.git("fetch", "-q", "origin", mine)
    world.fork.git("switch", "-q", "--detach", mine)
    world.json("check", status=1)

    monkeypatch.setenv("GITHUB_BASE_REF", RELEASE)
    assert world.json("check").json["commits"] == [mine]


def test_untrack_is_advised_only_once_every_target_has_the_change(world):
    world.json("track", 1, "--target", "develop", "--target", RELEASE)
    world.json("bump", 1, "--branch", "develop")
    assert world.json("status").json["changes"][0]["next"] is None

    world.json("bump", 1, "--branch", RELEASE)
    assert world.json("status").json["changes"][0]["next"] == "syncer untrack 1"


def test_a_second_config_does_not_take_the_first_ones_branch(world):
    config = world.fork.path / "syncer.toml"
    config.with_name("two.toml").write_text(config.read_text().replace("develop", RELEASE))
    world.json("pick", 1)

    assert world.json("pick", 1, "--config", "two.toml").json["branch"] == FOR_RELEASE
    assert world.fork.sha(f"{FOR_RELEASE}^") == world.fork.sha(RELEASE)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("pick", 1, "--target", "nowhere"), "no branch nowhere"),
        (("pick", 1, "--target", "none/*"), "matches none/*"),
        (("pick", 1, "--target", "release/*", "--branch", "b"), "Drop --branch"),
        (("carried", "--target", "release/*"), "one --target"),
    ],
)
def test_a_wrong_target(world, args, words):
    assert words in world.json(*args, status=2).message
