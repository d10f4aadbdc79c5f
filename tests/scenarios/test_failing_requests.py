"""A `run` that is cut off at any request or push is completed by the next."""

import shutil
from itertools import count

import pytest

from tests.support.repos import Repo, Script
from tests.support.review import ACTIONS, configure, edit, tracking
from tests.support.world import A

BRANCH = "syncer/auto/pr-1"


@pytest.fixture
def ready(world, hub):
    world.land(1, edit(A, l5="theirs"))
    configure(world, ACTIONS + tracking(1), ["gfx950"])


def complete(world, hub):
    """From another machine, later."""
    shutil.rmtree(world.fork.path / ".git/syncer/results", ignore_errors=True)
    hub.let_time_pass(minutes=6)
    world.json("run")
    [pull], [remote] = hub.tracker.items.values(), hub.runs
    assert remote.inputs["commit"] == hub.repo.sha(BRANCH)
    assert f"| gfx950 | 1/1 | passed at compiled | [running]({remote.url}) |" in pull.body
    assert hub.latest("syncer/gfx950").url == hub.latest("syncer/gpus").url == remote.url


def start_over(world, hub):
    hub.repo.git("update-ref", "-d", f"refs/heads/{BRANCH}")
    for state in (hub.statuses, hub.runs, hub.tracker.items):
        state.clear()


@pytest.mark.exhaustive
@pytest.mark.parametrize("half", [0, 1])
def test_each_request(world, hub, github, ready, half):
    """The request takes effect and its answer is lost, and every later one is refused."""
    for answered in count(half, 2):
        github.fail("", 501, after=True, skip=answered)
        github.fail("", 501, times=1000)
        first = github.faults[0]
        ran = world.json("run", status=None)
        github.faults.clear()
        if first.times:
            break
        assert ran.status == 5, ran.out
        complete(world, hub)
        start_over(world, hub)
    assert answered > 10


def test_the_push(world, hub, ready):
    Repo(hub.repo.path).write({"hooks/pre-receive": Script('#!/bin/sh\nrm "$0"; exit 1')})
    world.json("run", status=5)
    complete(world, hub)

    start_over(world, hub)
    # The branch is made, and then the connection is lost.
    hook = '#!/bin/sh\n[ "$1" != committed ] || { rm "$0"; kill -9 $PPID; }'
    Repo(hub.repo.path).write({"hooks/reference-transaction": Script(hook)})
    world.json("run", status=5)
    assert hub.repo.has(BRANCH)
    complete(world, hub)
