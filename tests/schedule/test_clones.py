import pytest

from tests.support.review import configure, edit, land_three, tracking
from tests.support.schedule import assert_writes_nothing, run
from tests.support.world import A, B


@pytest.fixture
def world(any_world):
    return any_world


def test_a_shallow_clone_looks_after_a_branch_from_long_ago(world, hub):
    land_three(world)
    configure(world, tracking(1, group="g"))
    run(world)
    world.fork.pad(f"Later work {number}" for number in range(60))
    hub.push("develop")
    world.fork = hub.repo.clone(world.root / "ci", "--depth=1", "--filter=blob:none", "--sparse")
    world.fork.git(
        "config", f"url.file://{hub.repo.path}.insteadOf", f"https://github.com/{hub.REPO}"
    )
    world.fork.git("remote", "set-url", "origin", f"https://github.com/{hub.REPO}")
    configure(world, tracking(1, group="g"))
    assert assert_writes_nothing(world, hub).states == {"group-g": "open"}

    configure(world, tracking(1, 2, group="g"))
    assert run(world).json["branches"][0]["verdict"] == "passed"
    world.json("land", "1")

    assert hub.repo.read("develop", world.place(A)) == edit(A, l5="theirs")[A]
    assert hub.repo.read("develop", world.place(B)) == edit(B, l5="theirs")[B]
    assert assert_writes_nothing(world, hub).states == {}
