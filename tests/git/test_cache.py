import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.repos import Repo, numbered
from tests.support.world import A, B, C


def cache():
    [path] = Path(os.environ["XDG_CACHE_HOME"]).glob("syncer/repositories/*/")
    return Repo(path)


def cached_objects():
    return set(
        cache().git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    )


def fetches(ran):
    return len(re.findall(r"^- git fetch ", ran.err, re.MULTILINE))


@pytest.fixture
def served(bare_world, git_server):
    """A fork whose upstream has a long past and is reached over HTTP."""
    bare_world.upstream.pad(f"Old work (#{number})" for number in range(1, 400))
    bare_world.upstream.git("config", "uploadpack.allowFilter", "true")
    bare_world.vendor().configure(url=f"{git_server.url}/upstream")
    return bare_world


def test_a_cold_start_fetches_only_what_the_job_needs(served):
    served.land(1001, {B: "not needed\n"})
    served.land(1002, {A: "needed\n"})

    ran = served.pick(1002)

    objects, sha = cached_objects(), served.upstream.sha
    assert sha(f"HEAD:{A}") in objects
    assert objects.isdisjoint({sha(f"HEAD:{B}"), sha(f"HEAD:{C}"), sha("HEAD~3")})
    assert "Fetching the recent history" in ran.err
    served.delete_cache()
    served.assert_sound()


def test_blobs_come_in_two_requests_however_many_picks(served):
    for number in range(1001, 1021):
        served.land(number, {f"llvm/f{number}": f"{number}\n", A: numbered("a", l5=number)})

    assert fetches(served.plan(*range(1001, 1021), "-v")) == 4
    assert fetches(served.pick(*range(1001, 1021), "-v")) == 1


def test_history_before_the_base_is_fetched_when_a_ref_needs_it(served):
    assert served.plan(7).reasons == ["already in the base"]


@pytest.mark.exhaustive
def test_a_whole_sha_before_the_base_is_found(served):
    assert served.plan(served.upstream.sha("HEAD~300")).reasons == ["already in the base"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("old_protocol", [False, True])
def test_a_server_without_partial_clone_works(served, git_server, old_protocol):
    served.upstream.git("config", "uploadpack.allowFilter", "false")
    git_server.protocol_v2 = not old_protocol
    served.land(1001, {A: "needed\n"})

    served.pick(1001)
    served.land(1002, {B: "later\n"})
    served.pick(1002)

    assert (served.read(A), served.read(B)) == ("needed\n", "later\n")
    served.assert_sound()


def test_offline_uses_the_cache_and_no_network(served, git_server):
    served.land(1001, {A: "needed\n"})
    served.land(1002, {B: "not fetched\n"})
    assert "--offline" in served.pick(1001, "--offline", status=5).message
    assert git_server.requests == []
    served.plan(1001)
    git_server.requests.clear()

    served.pick(1001, "--offline")

    assert "--offline" in served.pick(1002, "--offline", status=5).message
    assert git_server.requests == []


def test_offline_still_fetches_from_a_local_path(world):
    world.land(1, {A: "new\n"})
    world.configure(url="../upstream")

    assert world.pick(1, "--offline").actions == ["pick"]


def test_insteadof_in_the_forks_config_applies(world):
    world.land(1, {A: "new\n"})
    world.configure(url="mirror:llvm")
    world.fork.git("config", f"url.{world.upstream.path}.insteadOf", "mirror:llvm")

    assert world.pick(1, "--offline").actions == ["pick"]


def test_an_unreachable_upstream_is_named_without_its_password(world, git_server):
    world.configure(url=git_server.url.replace("//", "//me:hunter2@") + "/nothing")

    ran = world.pick(1, "-v", status=5)

    assert f"{git_server.url}/nothing" in ran.message
    assert "hunter2" not in ran.out + ran.err


def test_a_rewritten_upstream_is_followed(world):
    world.land(1, {A: "first\n"})
    world.plan(1)
    world.upstream.git("reset", "-q", "--hard", "HEAD^")
    world.land(1, {A: "second\n"})

    world.pick(1)

    assert world.read(A) == "second\n"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    "debris", ["shallow.lock", "refs/history/heads/main.lock", "fetch-in-progress"]
)
def test_what_a_killed_fetch_leaves_is_cleared(served, debris):
    served.land(1001, {A: "one\n"})
    served.plan(1001)
    (cache().path / debris).touch()
    if debris == "fetch-in-progress":
        shutil.rmtree(cache().path / "objects/pack")
    served.land(1002, {B: "two\n"})

    assert served.pick(7, 1002).actions == ["skip", "pick"]
