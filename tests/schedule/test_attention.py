"""The morning after a run: what `status` and a dry run say waits for a person."""

import shlex

import pytest

from tests.support.review import ACTIONS, configure, edit, land_three, revert, tracking
from tests.support.schedule import ONE, on_develop, run
from tests.support.world import A, B, C


def waiting(ran):
    return [(item["kind"], item["branch"], item["next"]) for item in ran.json["attention"]]


def kinds(ran):
    return [item["kind"] for item in ran.json["attention"]]


@pytest.fixture
def morning(world, hub):
    """A run has opened a PR for 1, met a conflict in 2, and failed to validate 3."""
    world.land(1, edit(A, l5="theirs"), "Fold adds")
    world.land(2, edit(B, l5="theirs"), "Widen loads for @alice")
    world.land(3, edit(C, l5="BROKEN"), "Sink stores")
    on_develop(world, hub, "[EXTERNAL] Ours", edit(B, l5="ours"))
    configure(world, tracking(1, 2, 3))
    return world.json("run", "--markdown", world.root / "summary.md", status=1)


def test_status_a_dry_run_and_the_summary_give_one_list(world, hub, morning):
    status, dry_run = world.json("status"), run(world, "--dry-run", status=1)

    two, three = "syncer/auto/pr-2", "syncer/auto/pr-3"
    assert waiting(status) == [
        ("conflict", two, f"syncer pick 2 --onto origin/develop --branch {two}"),
        ("failed", three, f"syncer validate {three} --fresh"),
        ("ready", ONE, "syncer land 1"),
    ]
    assert waiting(dry_run) == waiting(morning) == waiting(status)
    summaries = [[item["summary"] for item in r.json["attention"]] for r in (status, dry_run)]
    assert summaries[0] == summaries[1]
    assert dry_run.states == {"pr-1": "open", "pr-2": "attention", "pr-3": "attention"}
    summary = (world.root / "summary.md").read_text().partition("### This run")[0]
    assert all(f"`{command}`" in summary for _, _, command in waiting(status))

    changes = status.json["changes"]
    assert [change["underway"] and change["underway"]["pr"] for change in changes] == [
        1,
        None,
        None,
    ]
    assert [change["next"] for change in changes] == [waiting(status)[i][2] for i in (2, 0, 1)]
    assert world.syncer("status").out.startswith("Waiting for a person:\n  conflict ")
    assert hub.tracker.issues[0].title == f"{two} conflicts: Widen loads for `@alice` (`#2`)"


def test_without_github_it_goes_by_what_is_local(world, github, morning):
    assert kinds(world.json("status", "--offline")) == ["conflict", "failed", "ready"]

    github.outage = (403, {"message": "API rate limit exceeded"}, {"Retry-After": "3600"})
    ran = world.json("status")
    assert waiting(ran)[2] == ("ready", ONE, f"syncer propose {ONE}")
    assert "PRs and their results are left out" in ran.err


@pytest.mark.exhaustive
def test_following_the_list_empties_it(world, hub, morning):
    world.json("untrack", 3)
    hub.repo.git("branch", "-D", "syncer/auto/pr-3")
    run(world, status=3)
    seen = []
    while items := world.json("status").json["attention"]:
        seen.append(items[0]["kind"])
        ran = world.json(*shlex.split(items[0]["next"])[1:], status=None)
        if ran.status == 3:
            ran.worktree.write({world.place(B): "resolved\n"})
        assert len(seen) < 8, ran.out

    assert seen == ["conflict", "paused", "incomplete", "ready", "ready", "ready"]
    assert [pull.merged for pull in hub.tracker.pulls] == [True, True]


def test_a_persons_own_branch_is_listed_until_the_fork_has_it(world):
    land_three(world)
    configure(world, tracking(1))
    world.pick(1)
    assert waiting(world.json("status")) == [("incomplete", "fix", "syncer validate fix")]
    assert "on fix" in world.syncer("status", 1).out

    world.fork.git("merge", "-q", "--squash", "fix")
    world.fork.commit_index(world.fork.message("fix"))
    world.patch("[EXTERNAL] Build on it", edit(A, l5="theirs", l6="ours"))
    assert waiting(world.json("status")) == []


def test_upstreams_reverts_and_fixes_come_last_until_a_branch_has_them(world):
    one, _, _ = land_three(world)
    world.pick(1, 2)
    world.merge_picks()
    world.land(4, edit(B, l5="theirs", l25="guard"), "Fix a crash after #2")
    undone = revert(world, one)
    world.patch("[EXTERNAL] Ours", edit(C, l5="ours"))
    configure(world, tracking(2, 3))

    ran = world.json("status")
    assert kinds(ran) == ["conflict", "reverted", "fix"]
    assert ran.json["attention"] == world.json("run", "--dry-run", status=3).json["attention"]

    world.pick(undone)
    assert kinds(world.json("status")) == ["conflict", "incomplete", "fix"]


def test_a_fix_that_names_nothing_is_listed_until_it_is_declined(world):
    lines = {"l10": "auto ops = collect(block);", "l11": "for (auto &op : ops) erase(op);"}
    world.land(1, edit(A, **lines))
    world.pick(1)
    world.merge_picks()
    lines["l11"] = "for (auto &op : make_early_inc_range(ops)) erase(op);"
    fix = world.land(2, edit(A, **lines), "Fix a use after free")
    configure(world, tracking(1))

    assert waiting(world.json("status")) == [("fix", "develop", f"syncer pick {fix[:12]}")]
    world.json("decline", 2, "--reason", "We never erase")
    assert waiting(world.json("status")) == []


@pytest.mark.exhaustive
def test_a_running_validation_waits_for_nobody_and_a_notice_tells_of_a_watched_change(world, hub):
    land_three(world)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(C, l5="ours"))
    configure(world, f'{ACTIONS}[[watch]]\npaths = ["{C}"]\n{tracking(1)}')
    night = run(world, status=3)

    status = world.json("status")

    assert (kinds(night), waiting(status)) == (["conflict"], waiting(night))
    assert status.json["changes"][0]["next"] is None
    on_develop(world, hub, "[EXTERNAL] By hand", edit(C, l5="theirs"))
    assert waiting(world.json("status")) == []


def test_a_chain_is_shown_once(world):
    undone = revert(world, world.land(1, edit(A, l5="one")))
    world.land(2, edit(A, l5="one"), 'Reapply "Change things"', f"This reverts commit {undone}.")

    assert world.syncer("status", 1, 2).out.count(undone[:12]) == 1
    changes = world.json("status", 1, 2).json["changes"]
    assert [(change["ref"], change["refs"]) for change in changes] == [
        (n, ["1", "2"]) for n in "12"
    ]


def test_a_run_plans_only_what_it_can_act_on(world, monkeypatch):
    monkeypatch.setattr("syncer.schedule.run.MOST_ISSUES", 4)
    for number in range(1, 7):
        world.land(number, edit(A, l5=f"version {number}"))
    for number in (7, 8):
        world.land(number, {f"llvm/{number}": "new\n"})
    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    configure(world, '[schedule]\nmax_open = 1\n[[watch]]\npaths = ["llvm"]\n')

    ran = run(world, "--dry-run", status=3)

    assert list(ran.states.values()) == [*["attention"] * 4, "queued", "queued", "ready", "queued"]
    assert "Looking for the commits" not in ran.err
