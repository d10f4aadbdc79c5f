"""What the first release left in a fork and on GitHub still works. record.py wrote the files."""

import json

import pytest

from syncer.config.file import parse_config
from syncer.review.marker import marker_in
from tests.support.bumps import differences
from tests.support.first_release import STORED, restore, stored
from tests.support.repos import Repo, numbered
from tests.support.review import builds, edit
from tests.support.schedule import run
from tests.support.world import PREFIX, A, B, C, syncer

GROUP = "syncer/auto/group-fixes"


def resolve(world, text):
    Repo(world.fork.path / ".git/syncer/worktrees/fix").write({world.place(A): text})


def test_a_paused_pick_continues_with_its_options(world):
    restore(world, "paused-pick")
    assert world.place(A) in world.json("continue", status=3).message
    resolve(world, "resolved\n")

    assert world.json("continue").actions == ["pick", "pick"]

    assert [world.read(path) for path in (A, C)] == ["resolved\n", edit(C, l5="three")[C]]
    assert world.read("flang/lib/f.cpp") == numbered("f")
    assert world.fork.git("log", "-1", "--format=%s", "fix^").endswith("(llvm/llvm-project#2)")
    assert len(world.picks()) == 3
    world.assert_sound()


@pytest.mark.parametrize(("command", "picks"), [(["skip"], 2), (["abort", "--keep"], 1)])
def test_a_paused_pick_ends_in_other_ways(world, command, picks):
    restore(world, "paused-pick")

    world.json(*command)

    assert (len(world.picks()), world.read(A)) == (picks, edit(A, l5="ours")[A])
    assert "No pick is paused" in world.json("continue", status=2).message


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(("command", "carried"), [("continue", {A, B}), ("skip", {B})])
def test_a_paused_bump_goes_on(world, command, carried):
    restore(world, "paused-bump")
    resolve(world, edit(A, l5="ours and one")[A])

    world.json(command)

    assert differences(world, "main") == carried
    assert world.json("check", "fix").json["problems"] == []


@pytest.mark.parametrize("name", ["paused-pick", "paused-bump"])
def test_a_pause_is_aborted(world, name):
    restore(world, name)

    world.json("abort")

    assert not world.fork.has("fix")


@pytest.mark.parametrize("layout", ["subtree", "plain"])
def test_trailers_tell_the_base_and_the_picks(world, layout):
    restore(world, f"trailers-{layout}")

    carried = world.json("carried", "--offline").json
    status = world.json("status", 1, 2, 3, 4, "--offline").json

    assert carried["base"] == status["base"] == world.upstream.sha("main~3")
    assert [patch["pr"] for patch in carried["patches"]] == [None, 2, 3, 4, 5]
    assert carried["unexplained"] == []
    assert [change["fork"] for change in status["changes"]] == ["base", *["picked"] * 3]


def test_a_pins_bump_passes_the_check(world):
    restore(world, "trailers-pin")

    assert world.json("check", "fix").json["problems"] == []
    assert world.json("status", 3, "--branch", "fix").json["base"] == world.upstream.sha()


@pytest.mark.parametrize("name", ["proposed-actions", "proposed-jenkins"])
def test_statuses_land_a_pr_with_nothing_run_again(world, hub, jenkins, name):
    restore(world, name, hub)

    assert world.json("land", "1").json["method"] == "merge"
    assert (builds(world), hub.runs, jenkins.waiting) == (0, [], [])


def test_a_prs_body_is_refreshed_around_a_persons_note(world, hub):
    restore(world, "proposed-actions", hub)
    [pull] = hub.tracker.pulls
    assert world.upstream.sha("main~2").startswith(*marker_in(pull.body).picks)
    assert (
        "| gfx942 | 1/1 | passed at compiled | [passed at gpu]"
        in (world.json("propose", "fix", "--dry-run").json["body"])
    )
    world.pick(2)

    assert world.json("propose", "fix").json["result"] == "refreshed"

    assert "A person's note.\n\n## Test Plan" in pull.body
    assert (pull.body.count("## Test Plan"), "passed at gpu" in pull.body) == (1, False)


def test_a_pass_of_the_built_in_suite_is_run_again_but_its_gpu_run_is_not(world, hub):
    restore(world, "proposed-conv", hub)

    proposed = world.json("propose", "fix").json

    assert (proposed["verdict"], "[passed at gpu]" in proposed["body"]) == ("incomplete", True)


def test_the_schedule_keeps_its_pr_and_its_issue_and_adds_to_its_branch(world, hub):
    restore(world, "scheduled", hub)
    tip = hub.repo.sha(GROUP)

    assert run(world, status=3).states == {"group-fixes": "open", "pr-2": "attention"}
    assert (hub.repo.sha(GROUP), builds(world)) == (tip, 0)
    assert [(item.state, item.comments) for item in hub.tracker.items.values()] == [
        ("open", {})
    ] * 2

    world.json("track", 3, "--group", "fixes")
    run(world, status=3)

    assert hub.repo.read(GROUP, world.place(C)) == edit(C, l5="theirs")[C]


def test_reports_merge_with_every_field_kept():
    shards = sorted(STORED.glob("report-shard-*.json"))
    old = [result for shard in shards for result in json.loads(shard.read_text())["results"]]

    merged = syncer("report", *shards, "--arch", "gfx950", "--json", status=1).json

    assert sorted(result["status"] for result in merged["results"]) == ["failed", "passed"]
    assert all(any(was.items() <= now.items() for now in merged["results"]) for was in old)


@pytest.mark.parametrize(
    ("preset", "layout"),
    [("llvm", "subtree"), ("rocmlir", "subtree"), ("triton", "pin"), ("iree", "pin")],
)
def test_a_config_from_init_loads(world, preset, layout):
    config = parse_config(stored(world, f"{preset}.toml"), STORED)

    assert (config.upstream.repo, config.fork.layout) == ("llvm/llvm-project", layout)
    assert config.fork.prefix == PREFIX or layout == "pin"
