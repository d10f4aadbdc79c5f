"""One scheduled run for several targets."""

import shlex

import pytest

from tests.support.review import ACTIONS, configure, edit, land_three, tracking
from tests.support.schedule import assert_writes_nothing, run
from tests.support.world import A

ON_RELEASE = "syncer/onto/release/1/auto/pr-"


@pytest.fixture
def world(world):
    """develop, and release/1 with an edit of its own that PR 1 conflicts with."""
    world.fork.git("switch", "-qc", "release/1")
    world.patch("[EXTERNAL] Only on the release", edit(A, l5="ours"))
    world.fork.git("switch", "-q", "develop")
    land_three(world)
    return world


def test_each_target_has_its_own_branches_prs_notices_and_cap(world, hub):
    # As in a workflow's checkout, only the remote knows of the release.
    world.fork.git("branch", "-D", "release/1")
    world.fork.git("update-ref", "-d", "refs/remotes/origin/release/1")
    wanted = tracking(1, 2, branches=["develop", "release/*"]) + tracking(3)
    configure(world, f"[schedule]\nmax_open = 2\n{wanted}")

    ran = run(world, status=3)

    assert ran.states == {
        "pr-1": "open",
        "pr-2": "open",
        "pr-3": "queued",
        f"{ON_RELEASE}1": "attention",
        f"{ON_RELEASE}2": "open",
    }
    assert hub.repo.sha(f"{ON_RELEASE}2^") == hub.repo.sha("release/1")
    assert_writes_nothing(world, hub, status=3)
    run(world, "--target", "develop")
    assert [issue.state for issue in hub.tracker.issues] == ["open"]

    branches = {branch["branch"]: branch for branch in ran.json["branches"]}
    world.json("land", branches[f"{ON_RELEASE}2"]["pr"])
    assert hub.repo.sha("release/1^2") == branches[f"{ON_RELEASE}2"]["commit"]

    trouble = branches[f"{ON_RELEASE}1"]["trouble"]
    worktree = world.json(*shlex.split(trouble["command"])[1:], status=3).worktree
    worktree.write({world.place(A): "resolved\n"})
    for command in trouble["afterwards"].split(" && "):
        world.json(*shlex.split(command)[1:])
    assert hub.tracker.pulls[-1].base == "release/1"


def test_more_targets_cost_no_more_requests_and_an_ended_run_is_still_seen(world, hub, github):
    configure(world, tracking(2, 3, branches=["develop", "release/*"]), validating=ACTIONS)
    run(world)

    def requests(*args):
        github.requests.clear()
        assert set(run(world, *args).states.values()) == {"open"}
        return len(github.requests)

    assert requests() == requests("--target", "develop")
    hub.runs[-1].conclusion = "failure"
    assert list(run(world, status=1).states.values()) == ["open", "open", "open", "attention"]


def test_a_target_that_is_gone_does_not_hold_up_the_others(world, hub):
    configure(world, tracking(2, branches=["gone", "develop"]))

    assert run(world, status=5).states == {"pr-2": "open", "gone": "error"}


def test_a_second_config_does_not_take_the_first_ones_pr_for_its_own(world, hub):
    configure(world, tracking(2))
    run(world)
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace('"develop"', '"release/1"'))

    [branch] = assert_writes_nothing(world, hub, status=4).json["branches"]

    assert (branch["state"], branch["verdict"], branch["pr"]) == ("attention", None, None)
    assert "fork.branches" in branch["detail"]
