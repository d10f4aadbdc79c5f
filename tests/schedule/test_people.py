"""What a run does after people have closed, pushed, pinned and written."""

import shlex

import pytest

from tests.support.review import checking, configure, edit, land_three, revert, tracking
from tests.support.schedule import ONE, as_a_person, assert_writes_nothing, on_develop, run
from tests.support.world import TEST, A, B, C

GROUP = "syncer/auto/group-g"


@pytest.mark.exhaustive
def test_a_reland_follows_the_revert_that_the_fork_took(world, hub):
    commit = world.land(1, edit(A, l5="theirs"))
    configure(world, tracking(1), validating="")
    run(world)
    hub.tracker.merge(hub.tracker.pulls[-1], "merge")
    undone = revert(world, commit)
    run(world)
    hub.tracker.merge(hub.tracker.pulls[-1], "merge")
    revert(world, undone)

    assert run(world).states == {"pr-1": "open"}
    assert hub.repo.read(ONE, world.place(A)) == edit(A, l5="theirs")[A]


@pytest.mark.exhaustive
def test_a_pick_with_excluded_paths_is_still_the_runs_own(world, hub):
    world.land(1, {**edit(A, l5="theirs"), TEST: "new\n"})
    world.land(2, edit(B, l5="theirs"))
    for refs in ([1], [1, 2]):
        configure(world, '[schedule]\nexclude = ["llvm/test"]\n' + tracking(*refs, group="g"))
        run(world)

    assert len(hub.repo.commits(f"develop..{GROUP}")) == 2


@pytest.mark.exhaustive
def test_a_pr_that_is_pinned_again_and_then_lands(world, hub, github):
    for text in ("first", "second"):
        [head] = github.open(7, [("Try", edit(A, l5=text))])
        configure(world, tracking(7, head=head))
        assert run(world).json["branches"][0]["verdict"] == "passed"
    [landed] = github.merge(7, "squash")
    configure(world, tracking(7))

    run(world)

    [pick] = hub.repo.commits("develop..syncer/auto/pr-7")
    assert landed in hub.repo.message(pick)


def test_the_rest_of_a_group_goes_on_but_not_over_a_persons_commit(world, hub):
    commits = land_three(world)
    configure(world, tracking(1, 2, group="g"), validating="")
    run(world)
    theirs = as_a_person(world, hub, GROUP, {world.place(C): "mine\n"})
    revert(world, commits[0])
    hub.tracker.close(hub.tracker.pulls[0])

    assert "holds a person's work" in run(world, status=4).json["branches"][0]["detail"]
    assert hub.repo.sha(GROUP) == theirs

    hub.repo.git("branch", "-D", GROUP)
    assert run(world).states == {"group-g": "open"}


def test_a_closed_pr_stays_closed_whatever_is_pushed_or_named(world, hub):
    land_three(world)
    configure(world, tracking(1), validating="")
    assert run(world, "1").states == {"pr-1": "open"}
    hub.tracker.close(hub.tracker.pulls[0])
    as_a_person(world, hub, ONE, {world.place(C): "mine\n"})

    assert assert_writes_nothing(world, hub).states == {"pr-1": "closed"}


def test_a_change_is_in_one_branch_only_and_a_report_says_so(world, hub):
    land_three(world)
    configure(world, tracking(1), validating="")
    run(world, "--mode", "branch")
    configure(
        world, "[schedule]\nmax_open = 2\n" + tracking(1, 2, group="g") + tracking(3), validating=""
    )

    assert list(run(world, "--dry-run").states.values()) == ["pushed", "ready", "queued"]
    run(world, "--mode", "branch")
    assert len(hub.repo.commits(f"develop..{GROUP}")) == 1


def test_a_pr_from_another_repository_counts_if_its_author_may_push(world, hub):
    land_three(world)
    configure(world, tracking(1), validating="")
    world.pick(1)
    world.json("propose", "fix")
    # This is how GITHUB_TOKEN sees a private member of the organisation.
    vars(hub.tracker.pulls[0]).update(owner="me", association="CONTRIBUTOR")

    assert run(world, "--dry-run").states == {"pr-1": "ready"}
    hub.tracker.writers.add("me")
    assert run(world).states == {"pr-1": "elsewhere"}


def test_the_cap_holds_while_prs_cannot_be_opened(world, hub, github):
    land_three(world)
    configure(world, "[schedule]\nmax_open = 1\n" + tracking(1, 2), validating="")
    github.fail("POST .*/pulls", 403, times=9)

    for _ in range(2):
        ran = run(world, status=5)
        assert ran.states == {"pr-1": "error", "pr-2": "queued"}
    assert "Actions settings" in ran.message


def test_a_persons_notes_in_an_issue_are_kept(world, hub):
    land_three(world)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(A, l5="ours"))
    configure(world, tracking(1, group="g"))
    run(world, status=3)
    [issue] = hub.tracker.issues
    issue.body = f"I am on it.\r\n\r\n{issue.body}"
    configure(world, tracking(1, 2, group="g"))

    run(world, status=3)

    assert hub.tracker.issues == [issue]
    assert issue.body.startswith("I am on it.") and issue.body.count("syncer pick 1") == 1
    assert "syncer pick 1 2" in issue.body


def follow(world, command, status=0):
    for part in command.split(" && "):
        ran = world.json(*shlex.split(part)[1:], status=status)
    return ran


@pytest.mark.exhaustive
def test_an_open_pr_that_conflicts_is_handed_back_as_its_notice_says(world, hub):
    land_three(world)
    configure(world, tracking(1))
    run(world)
    on_develop(world, hub, "[EXTERNAL] Ours", edit(A, l5="ours"))
    trouble = run(world, status=3).json["branches"][0]["trouble"]

    follow(world, trouble["command"], status=3).worktree.write({world.place(A): "resolved\n"})
    follow(world, trouble["afterwards"])

    assert (run(world).states, hub.tracker.pulls[0].labels) == ({"pr-1": "open"}, [])


@pytest.mark.exhaustive
def test_a_newer_pass_from_another_clone_overrules_a_kept_failure(world, hub):
    land_three(world)
    settings = (tracking(1), ["gfx950"], checking(f"cat {world.root}/flaky"))
    configure(world, *settings)
    trouble = run(world, status=1).json["branches"][0]["trouble"]
    runner, world.fork = world.fork, hub.repo.clone(world.root / "laptop")
    world.configure()
    text = (runner.path / "syncer.toml").read_text()
    world.fork.write({"syncer.toml": text.replace("[fork]", f'[fork]\nrepo = "{hub.REPO}"')})
    (world.root / "flaky").write_text("fine")

    follow(world, f"{trouble['command']} && {trouble['afterwards']}")
    hub.let_time_pass(minutes=-1)

    world.fork = runner
    assert world.json("run").json["branches"][0]["verdict"] == "passed"
