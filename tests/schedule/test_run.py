import json
import shlex

import pytest

from tests.support.repos import Repo, Script
from tests.support.review import (
    ACTIONS,
    builds,
    checking,
    configure,
    edit,
    land_three,
    revert,
    tracking,
)
from tests.support.schedule import LABEL, ONE, as_a_person, assert_writes_nothing, on_develop, run
from tests.support.sweeps import DECLARED, sweep_log
from tests.support.world import PREFIX, A, B, C


def finish_remotely(world, hub, status="passed"):
    """End the last workflow run with a report of each GPU."""
    remote = hub.runs[-1]
    report = world.json("validate", remote.inputs["commit"], "--local").json
    for result in report["results"]:
        result.update(status=status, level="gpu" if status == "passed" else None, log="its log")
    hub.upload(remote, "syncer-report-0", {"0.json": json.dumps(report)})
    remote.conclusion = "success" if status == "passed" else "failure"
    remote.attempt += 1


@pytest.fixture
def opened(world, hub):
    land_three(world)
    configure(world, ACTIONS + tracking(1))
    run(world)
    return hub.tracker.pulls[0]


def test_it_opens_a_pr_starts_the_remote_run_and_later_collects_it(world, hub, opened):
    assert hub.repo.read(ONE, world.place(A)) == edit(A, l5="theirs")[A]
    assert hub.latest("syncer/gfx950").state == "pending"
    assert f"[running]({hub.runs[0].url})" in opened.body
    assert world.fork.git("branch", "--format=%(refname:short)") == "develop"
    assert_writes_nothing(world, hub)

    finish_remotely(world, hub)
    before = builds(world)
    assert run(world).json["branches"][0]["verdict"] == "passed"

    assert (
        f"| gfx950 | 1/1 | passed at compiled | [passed at gpu]({hub.runs[0].url}) | gpu |"
        in opened.body
    )
    assert (hub.latest("syncer/gfx950").state, builds(world)) == ("success", before)
    assert_writes_nothing(world, hub)


def test_a_pr_is_rewritten_for_a_new_fix_but_not_for_its_marker(world, hub, opened):
    configure(world, ACTIONS + tracking(1) + tracking(2, reason="another PR's"))
    before = opened.body
    run(world, "1")
    assert opened.body == before

    world.land(4, edit(A, l5="theirs", l25="guard"), "Fix a crash after #1")
    run(world, "1")
    assert "Fix a crash after" in opened.body


def test_a_failure_then_a_success_clears_the_label_and_the_comment(world, hub, opened, github):
    opened.comments[0] = "A person's comment"
    finish_remotely(world, hub, "failed")
    github.fail("POST .*/comments", after=True)
    run(world, status=5)

    assert_writes_nothing(world, hub, status=1)
    assert (opened.labels, len(opened.comments)) == ([LABEL], 2)
    assert "its log" in opened.comments[1]

    finish_remotely(world, hub)
    run(world)
    assert (opened.labels, list(opened.comments)) == ([], [0])


@pytest.mark.exhaustive
def test_the_forks_branch_moves_on(world, hub, opened):
    on_develop(world, hub, "[EXTERNAL] Nearby", edit(A, l25="ours"))
    assert_writes_nothing(world, hub)

    on_develop(world, hub, "[EXTERNAL] In the way", edit(A, l5="ours", l25="ours"))
    tip = hub.repo.sha(ONE)
    run(world, status=3)
    assert (hub.repo.sha(ONE), opened.labels, len(hub.runs)) == (tip, [LABEL], 1)


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("is_touched", [False, True])
def test_a_pr_that_conflicts_is_picked_again_unless_a_person_pushed(world, hub, is_touched):
    world.land(1, edit(A, l5="one"))
    world.land(2, {**edit(A, l5="two"), **edit(B, l5="two")})
    configure(world, "[schedule]\nwith_deps = true\n" + tracking(2))
    run(world)
    branch = "syncer/auto/pr-2"
    theirs = is_touched and as_a_person(world, hub, branch, {world.place(C): "mine\n"})
    on_develop(world, hub, "[EXTERNAL] By hand", edit(A, l5="one"))

    run(world, status=3 if is_touched else 0)

    assert len(hub.tracker.pulls) == 1
    assert hub.repo.sha(branch if is_touched else f"{branch}^") == (
        theirs or hub.repo.sha("develop")
    )


@pytest.mark.exhaustive
def test_a_closed_pr_is_not_reopened_for_the_same_content(world, hub):
    commit = world.land(1, edit(A, l5="theirs"))
    configure(world, tracking(1))
    run(world)
    hub.tracker.close(hub.tracker.pulls[0])
    assert assert_writes_nothing(world, hub).states == {"pr-1": "closed"}
    hub.repo.git("branch", "-D", ONE)
    assert assert_writes_nothing(world, hub).states == {"pr-1": "closed"}

    undone = revert(world, commit)
    world.land(9, edit(A, l5="better"), 'Reapply "Change things"', f"This reverts commit {undone}.")
    assert run(world).states == {"pr-1": "open"}


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("method", ["squash", "rebase"])
def test_picks_are_recognised_however_the_pr_was_merged(world, hub, method):
    commits = land_three(world)
    configure(world, tracking(1, 2, group="Both!"))
    assert run(world).states == {"group-both": "open"}
    hub.tracker.merge(hub.tracker.pulls[0], method)

    assert assert_writes_nothing(world, hub).states == {}

    configure(world)
    undone = revert(world, commits[1])
    assert run(world).states == {f"revert-{undone[:12]}": "open"}


@pytest.mark.exhaustive
def test_a_group_grows_and_a_revert_of_an_open_pr_is_flagged(world, hub):
    commits = land_three(world)
    configure(world, tracking(1, group="g"))
    run(world)
    first = hub.repo.sha("syncer/auto/group-g")
    configure(world, tracking(1, 2, group="g"))

    run(world)
    assert hub.repo.sha("syncer/auto/group-g^") == first

    revert(world, commits[0])
    run(world, status=4)
    [pull] = hub.tracker.pulls
    assert "Upstream has reverted" in pull.comments[1]


def test_one_conflict_or_failure_holds_back_no_other_and_the_cap_holds(world, hub):
    world.land(1, edit(A, l5="one"))
    world.land(2, edit(A, l5="two"))
    world.land(3, edit(B, l5="BROKEN"))
    for number in (4, 5, 6):
        world.land(number, {f"llvm/{number}": "new\n"})
    configure(world, "[schedule]\nmax_open = 2\n" + tracking(2, 3, 4, 5, 6))

    ran = run(world, status=1)

    expected = ["attention", "attention", "open", "open", "queued"]
    assert list(ran.states.values()) == expected
    conflict, failure = hub.tracker.issues
    assert world.place(A) in conflict.body
    assert "Change things (`#1`)" in conflict.body
    assert "BROKEN" in failure.body
    assert not hub.repo.has("syncer/auto/pr-2")
    assert hub.repo.git("log", "-1", "--format=%H", "syncer/auto/pr-3") in {
        status.sha for status in hub.statuses if status.state == "failure"
    }
    assert_writes_nothing(world, hub, status=1)


def test_a_conflict_is_resumed_with_its_one_command(world, hub):
    land_three(world)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(A, l5="ours"))
    configure(world, tracking(1))
    command = run(world, status=3).json["branches"][0]["trouble"]["command"]
    [issue] = hub.tracker.issues
    assert command in issue.body

    world.json(*shlex.split(command)[1:], status=3).worktree.write({world.place(A): "resolved\n"})
    world.json("continue")
    world.json("propose", ONE)
    resolved = hub.repo.sha(ONE)

    assert run(world).json["branches"][0]["verdict"] == "passed"
    assert (issue.state, issue.labels, hub.repo.sha(ONE)) == ("closed", [], resolved)


@pytest.mark.exhaustive
def test_an_issue_is_closed_once_nobody_wants_the_change(world, hub):
    land_three(world)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(A, l5="ours"))
    configure(world, tracking(1))
    hub.tracker.has_issues = False
    assert "No issue can be opened" in run(world, status=3).err
    hub.tracker.has_issues = True
    run(world, status=3)

    configure(world)
    run(world)

    assert hub.tracker.issues[0].state == "closed"


def test_how_far_it_goes(world, hub):
    land_three(world)
    configure(world, '[schedule]\nmode = "Report"\n' + tracking(1))
    assert assert_writes_nothing(world, hub).states == {"pr-1": "ready"}
    assert run(world, "--mode", "branch").states == {"pr-1": "pushed"}
    assert not hub.tracker.items

    run(world, "--mode", "draft")

    assert (hub.tracker.pulls[0].draft, builds(world)) == (True, 1)


def test_watch_rules_and_named_refs(world, hub):
    land_three(world)
    configure(world, f'[[watch]]\npaths = ["{C}"]\n' + tracking(1))

    assert run(world, "1, 2").states == {"pick-1-2": "open"}
    assert run(world).states == {"pick-1-2": "open", "pr-1": "elsewhere", "pr-3": "open"}


@pytest.mark.exhaustive
def test_a_change_that_a_person_proposed_or_undid_is_left_alone(world, hub):
    land_three(world)
    world.pick(2)
    world.merge_picks()
    world.fork.git("revert", "--no-edit", "HEAD")
    hub.push("develop")
    world.pick(1)
    configure(world, tracking(1, 2))
    world.json("propose", "fix")

    ran = assert_writes_nothing(world, hub)

    assert (ran.states, ran.json["asides"][0]["ref"]) == ({"pr-1": "elsewhere"}, "2")


def test_unmerged_code_goes_to_a_gpu_only_at_a_pinned_head(world, hub, github):
    [head] = github.open(7, [("Try", edit(A, l5="open"))])
    configure(world, ACTIONS + tracking(7))
    assert assert_writes_nothing(world, hub).states == {}

    configure(world, ACTIONS + tracking(7, head="1" * 40))
    assert "has moved" in assert_writes_nothing(world, hub).json["asides"][0]["reason"]

    world.json("pick", 7, "--allow-open", "--branch", "syncer/auto/pr-7")
    hub.push("syncer/auto/pr-7")
    assert "has not landed" in run(world, status=4).json["branches"][0]["detail"]
    assert (builds(world), hub.runs) == (0, [])

    hub.repo.git("branch", "-D", "syncer/auto/pr-7")
    world.json("track", 7, "--head", head)
    assert run(world).states == {"pr-7": "open"}
    assert len(hub.runs) == 1
    assert_writes_nothing(world, hub)


@pytest.mark.exhaustive
def test_the_rocmlir_preset_stops_at_the_branch_and_adopts_a_persons_pr(world, hub, jenkins):
    land_three(world)
    world.syncer(
        "init", "--preset", "rocmlir", "--force", "--offline", "--url", world.upstream.path
    )
    config = world.fork.path / "syncer.toml"
    text = config.read_text().replace('"lit", "conv", "mlir", "rocmlir", ', "")
    text = text.replace("ROCm/llvm-", "llvm/llvm-")
    text = text.replace("unattended = false", "unattended = true")
    config.write_text(text.replace("amd-staging", "main") + tracking(1))
    assert run(world).states == {"pr-1": "pushed"}
    assert not hub.tracker.items and not jenkins.requests

    pull = hub.tracker.open(ONE, "Mine", "Please take this.")
    jenkins.add_job("MLIR", "mlir", "develop")
    assert "waiting for Jenkins to index PR-1" in run(world).json["branches"][0]["detail"]
    jenkins.add_job("MLIR", "mlir", "PR-1", **DECLARED)
    run(world)

    assert len(jenkins.waiting) == 1
    assert (pull.title, pull.body.startswith("Please take this.\n\n## Mot")) == ("Mine", True)
    jenkins.finish("FAILURE", sweep_log("gfx950"), head=hub.repo.sha(ONE))
    run(world, status=1)
    assert f"[failed]({jenkins.root}/job/MLIR/job/mlir/job/PR-1/1/)" in pull.body
    assert not pull.comments and not any("/merge" in write for write in hub.writes)


def test_a_rejected_push_fails_with_the_servers_reason_and_the_rest_goes_on(world, hub):
    land_three(world)
    hook = '#!/bin/sh\ncase $1 in *pr-1) echo "::error::GH013: no"; exit 1;; esac'
    Repo(hub.repo.path).write({"hooks/update": Script(hook)})
    configure(world, tracking(1, 2))

    ran = world.syncer("run", status=5)

    assert "GH013: no" in ran.err
    assert [pull.branch for pull in hub.tracker.pulls] == ["syncer/auto/pr-2"]
    assert not any(row.strip().startswith("::") for row in (ran.out + ran.err).splitlines())


def test_a_push_that_races_with_a_persons_loses(world, hub):
    land_three(world)
    push = f"git push -q {hub.repo.path} develop:refs/heads/{ONE}"
    configure(world, tracking(1), ["gfx950"], checking(f"{push}; echo fine"))

    assert "just pushed" in run(world, status=4).message
    assert hub.repo.sha(ONE) == hub.repo.sha("develop")


def test_without_a_build_nothing_is_called_validated(world, hub):
    land_three(world)
    configure(world, tracking(1), validating="")

    assert run(world).json["branches"][0]["verdict"] == "incomplete"
    assert ("Not validated" in hub.tracker.pulls[0].body, hub.statuses) == (True, [])
    assert PREFIX in hub.repo.git("diff", "--name-only", "develop", ONE)


@pytest.mark.parametrize("refs", [(), (7, 8)])
@pytest.mark.exhaustive
def test_a_partial_reply_or_a_graphql_rate_limit_skips_no_merged_pr(world, hub, github, refs):
    configure(world, tracking(7, 8), validating="")
    for number, path in ((7, A), (8, B)):
        github.open(number, [("Try", edit(path, l5="theirs"))])
        github.merge(number, "rebase")
    github.too_costly = lambda path, variables: path[-1] == "commit" and "v1" in variables
    github.rate_limited_queries = 1

    ran = world.json("run", *refs)

    assert "rate limit is reached" in ran.err
    assert (len(hub.tracker.pulls), ran.json["asides"]) == (1 if refs else 2, [])


def test_upstreams_outage_fails_the_run_and_its_rate_limit_is_waited_out(world, hub, github):
    configure(world, tracking(7))
    github.open(7, [("Try", edit(A, l5="open"))])
    github.fail("GET /repos/llvm", 501)
    assert "answered 501" in world.json("run", status=5).message

    github.fail("GET /repos/llvm", 429, headers={"Retry-After": "0"})
    assert run(world).json["asides"] == []
