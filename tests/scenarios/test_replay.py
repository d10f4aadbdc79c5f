"""The replay check itself: it agrees on a sound pick, and notices a wrong one."""

import pytest

from benchmarks.replay import Replay, last_pulls
from tests.support.repos import numbered
from tests.support.world import A, B


@pytest.fixture
def replay(bare_world):
    base = bare_world.upstream.sha()
    bare_world.land(1, {A: numbered("a", l5="one")})
    bare_world.land(2, {A: numbered("a", l5="two"), B: "two\n"})
    replay = Replay(bare_world.root, bare_world.upstream.path, "main", base)
    return replay, last_pulls(bare_world.upstream.path, "main", 300)


def test_it_agrees_with_git(replay):
    check, pulls = replay

    assert check.run(pulls, share_kept=0) == {"pick": 1, "conflict": 1}
    assert check.run(pulls, share_kept=1) == {"pick": 2}


def test_it_notices_a_difference(replay):
    check, pulls = replay
    (check.fork / ".git/info").mkdir(exist_ok=True)
    (check.fork / ".git/info/attributes").write_text("* merge=union\n")

    assert check.run(pulls, share_kept=0) == {"pick": 1, "disagree": 1}
