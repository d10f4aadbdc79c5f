"""Running the schedule, and what people do between its runs."""

import shutil

from tests.support.review import builds

ONE = "syncer/auto/pr-1"
LABEL = "syncer-attention"


def run(world, *args, status=0):
    """Each run starts with nothing of the last, as on a hosted runner."""
    shutil.rmtree(world.fork.path / ".git/syncer/results", ignore_errors=True)
    ran = world.json("run", *args, status=status)
    ran.states = {
        b["branch"].removeprefix("syncer/auto/"): b["state"] for b in ran.json["branches"]
    }
    return ran


def assert_writes_nothing(world, hub, status=0):
    before = (hub.repo.git("for-each-ref"), builds(world))
    hub.writes.clear()
    ran = run(world, status=status)
    assert (hub.writes, hub.repo.git("for-each-ref"), builds(world)) == ([], *before)
    return ran


def on_develop(world, hub, message, files):
    world.fork.git("pull", "-q", "--ff-only", "origin", "develop")
    world.patch(message, files)
    hub.push("develop")


def as_a_person(world, hub, branch, files):
    shutil.rmtree(world.root / "person", ignore_errors=True)
    clone = hub.repo.clone(world.root / "person", "-b", branch)
    commit = clone.commit(
        "[EXTERNAL] Mine", files, env={"GIT_COMMITTER_EMAIL": "p@example.invalid"}
    )
    clone.git("push", "-q")
    return commit
