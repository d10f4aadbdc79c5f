"""`land` takes only what was checked: the merged tree, and every validator."""

import pytest

from tests.support.review import BUILD, builds, checking, configure, edit
from tests.support.world import A, B

NOT_BOTH = checking("test $(grep -rs HALF external | wc -l) -lt 2 && echo fine")


@pytest.fixture
def proposed(world, hub):
    world.land(1, edit(A, l5="HALF"))
    configure(world, validating=BUILD + NOT_BOTH)
    world.pick(1)
    world.json("validate", "fix")
    return world.json("propose", "fix").json["pr"]


def test_two_changes_that_pass_apart_do_not_land_if_they_fail_together(world, hub, proposed):
    world.patch("[EXTERNAL] The other half", edit(B, l5="HALF"))
    hub.push("develop")

    ran = world.json("land", proposed, status=1)

    assert "With that merged in: Failed" in ran.message
    assert hub.repo.sha("develop") == world.fork.sha("develop")


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_upstreams", [True, False])
def test_the_merge_is_built_only_if_the_copy_of_upstream_has_changed(
    world, hub, proposed, is_upstreams
):
    path = world.place(B) if is_upstreams else "lib/own.cpp"
    world.fork.commit("[EXTERNAL] Something else", {path: "harmless\n"})
    hub.push("develop")
    before = builds(world)

    world.json("land", proposed)

    assert builds(world) - before == is_upstreams
