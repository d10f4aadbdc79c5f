"""What a scheduled run does with a conflict, and what its PR shows of one."""

import shlex

import pytest

from tests.support.review import configure, edit, tracking
from tests.support.schedule import ONE, assert_writes_nothing, on_develop, run
from tests.support.validation import toml
from tests.support.world import A, B

RESOLVE = "[schedule]\nresolve = true\n"


@pytest.fixture
def world(world):
    """PR 1 edits the line next to one of the fork's."""
    world.ours = world.patch("[EXTERNAL] Our limit", edit(A, l5="ours"))
    world.land(1, edit(A, l6="theirs"))
    return world


def test_a_guess_waits_for_the_setting_and_the_pr_shows_it(world, hub):
    configure(world, tracking(1))
    run(world, status=3)
    assert "Our limit" in hub.tracker.issues[0].body

    configure(world, RESOLVE + tracking(1))
    assert run(world).states == {"pr-1": "open"}

    [pull] = hub.tracker.pulls
    assert "rule (adjacent edits)" in pull.body
    assert "\n- a line 5\n+ ours\n" in pull.body
    assert_writes_nothing(world, hub)

    # The branch is still syncer's own, so it is made again when the target moves into its way.
    on_develop(world, hub, "[EXTERNAL] More", edit(A, l5="ours", l7="ours"))
    run(world)
    assert hub.repo.read(ONE, world.place(A)) == edit(A, l5="ours", l6="theirs", l7="ours")[A]


def test_a_guess_that_is_not_validated_is_not_proposed(world, hub):
    world.land(2, edit(B, l5="two"))
    configure(world, RESOLVE + tracking(1, 2), validating='toolchain = "none"\n')

    assert run(world, status=None).states == {"pr-1": "attention", "pr-2": "open"}
    assert len(hub.tracker.pulls) == 1


def test_a_guess_that_fails_is_not_added_to_an_open_pr(world, hub):
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(A, l4="BROKEN", l6="theirs"))
    configure(world, RESOLVE + tracking(2, group="g"))
    run(world)
    [branch] = (ref for ref in hub.repo.git("branch").split() if ref.startswith("syncer/"))
    proposed = hub.repo.sha(branch)

    configure(world, RESOLVE + tracking(2, 3, group="g"))
    ran = run(world, status=None)

    assert list(ran.states.values()) == ["attention"]
    assert hub.repo.sha(branch) == proposed


def test_the_resolver_is_asked_but_not_for_a_report(world, hub):
    world.land(2, edit(A, l5="two", l6="theirs"))
    script = f"touch {world.root}/asked; echo merged > $SYNCER_FILES"
    configure(world, f"[pick]\nresolver = {toml(['sh', '-c', script])}\n{RESOLVE}{tracking(2)}")

    run(world, "--mode", "report")
    assert not (world.root / "asked").exists()

    assert run(world).states == {"pr-2": "open"}
    assert hub.repo.read("syncer/auto/pr-2", world.place(A)) == "merged\n"


def test_another_targets_resolution_is_reused_once_it_is_merged(world, hub):
    world.fork.git("branch", "release/1")
    hub.push("release/1")
    configure(world, tracking(1, branches=["develop", "release/1"]))
    trouble = run(world, status=3).json["branches"][0]["trouble"]
    desk = world.json(*shlex.split(trouble["command"])[1:], status=3).worktree
    desk.write({world.place(A): edit(A, l5="ours", l6="theirs", l7="by hand")[A]})
    for command in trouble["afterwards"].split(" && "):
        world.json(*shlex.split(command)[1:])
    assert "++by hand" in hub.tracker.pulls[0].body
    other = "syncer/onto/release/1/auto/pr-1"
    assert run(world, status=3).states[other] == "attention"

    hub.repo.git("update-ref", "refs/heads/develop", ONE)

    assert run(world, "--mode", "report").states[other] == "ready"
    assert run(world).states[other] == "open"
    assert "by hand" in hub.repo.read(other, world.place(A))
