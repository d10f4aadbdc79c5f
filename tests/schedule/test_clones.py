import pytest

from tests.support.bumps import differences
from tests.support.review import configure, edit, land_three, tracking
from tests.support.schedule import assert_writes_nothing, on_develop, run
from tests.support.world import A, B


@pytest.fixture
def world(any_world):
    return any_world


def check_out_as_the_action_does(world, hub):
    world.fork = hub.repo.clone(world.root / "ci", "--depth=1", "--filter=blob:none", "--sparse")
    address = f"https://github.com/{hub.REPO}"
    world.fork.git("config", f"url.file://{hub.repo.path}.insteadOf", address)
    world.fork.git("remote", "set-url", "origin", address)


@pytest.mark.rest_exhaustive
def test_a_shallow_clone_bumps(world, hub):
    on_develop(world, hub, "[EXTERNAL] Ours", edit(B, l25="ours"))
    new = world.land(1, edit(A, l5="one"))
    check_out_as_the_action_does(world, hub)
    configure(world, "[schedule]\nbump_days = 0\n")

    world.json("land", run(world).json["branches"][0]["pr"])

    hub.repo.git("fsck", "--full")
    world.fork = hub.repo
    assert differences(world, new, "develop") == {B}


@pytest.mark.exhaustive
def test_a_shallow_clone_looks_after_a_branch_from_long_ago(world, hub):
    land_three(world)
    configure(world, tracking(1, group="g"))
    run(world)
    world.fork.pad(f"Later work {number}" for number in range(60))
    hub.push("develop")
    check_out_as_the_action_does(world, hub)
    configure(world, tracking(1, group="g"))
    assert assert_writes_nothing(world, hub).states == {"group-g": "open"}

    configure(world, tracking(1, 2, group="g"))
    assert run(world).json["branches"][0]["verdict"] == "passed"
    world.json("land", "1")

    assert hub.repo.read("develop", world.place(A)) == edit(A, l5="theirs")[A]
    assert hub.repo.read("develop", world.place(B)) == edit(B, l5="theirs")[B]
    assert assert_writes_nothing(world, hub).states == {}
