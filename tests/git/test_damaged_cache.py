"""A damaged cache is noticed, gives no wrong answer, and is rebuilt."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

from syncer import cache
from syncer.cache import KEPT_DAYS, Cache
from tests.support.world import A, B, C

exhaustive = pytest.mark.exhaustive


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(path):
    path.chmod(0o644)
    os.truncate(path, 0)


def cut_short(path):
    path.chmod(0o644)
    os.truncate(path, path.stat().st_size * 7 // 10)


def scramble(path):
    """Overwrite all but the ends, as a failing disk does: the size and the time stay."""
    before, data = path.stat(), path.read_bytes()
    path.chmod(0o644)
    path.write_bytes(data[:12] + bytes(byte ^ 0x55 for byte in data[12:-20]) + data[-20:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage(pattern, harm):
    [mirror] = Path(os.environ["XDG_CACHE_HOME"]).glob("syncer/repositories/*/")
    paths = list(mirror.glob(pattern))
    assert paths
    for path in paths:
        harm(path)


@pytest.fixture
def cached(world):
    for number, path in enumerate([A, B, C], start=1):
        world.land(number, {path: f"{number}\n"})
    world.plan(3)
    return world


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("answers-*", cut_short),
        ("refs/history/heads/*", empty),
        *(
            pytest.param(pattern, harm, marks=exhaustive)
            for pattern, harm in [
                ("answers-*", scramble),
                ("refs", delete),
                ("objects", delete),
                ("objects/pack/*.pack", delete),
                ("objects/pack/*.pack", cut_short),
                ("objects/pack/*.idx", delete),
                ("objects/pack/*.promisor", delete),
                ("HEAD", empty),
                ("inventory", cut_short),
            ]
        ),
    ],
)
def test_the_next_command_rebuilds_it(cached, pattern, harm):
    damage(pattern, harm)

    assert cached.pick(3).actions == ["pick"]
    assert cached.read(C) == "3\n"


@exhaustive
@pytest.mark.parametrize("harm", [delete, cut_short])
def test_a_cache_that_has_lost_where_its_history_is_cut_is_rebuilt(bare_world, harm):
    bare_world.upstream.pad(f"Old work (#{number})" for number in range(1, 300))
    world = bare_world.vendor()
    world.land(1001, {A: "new\n"})
    world.plan(1001)
    damage("shallow", harm)

    assert world.pick(1001).actions == ["pick"]


@exhaustive
def test_damage_that_only_git_can_see_costs_one_failure(cached):
    damage("objects/pack/*.pack", scramble)

    assert "Run the command again to rebuild it" in cached.pick(3, status=5).message

    assert cached.pick(3).actions == ["pick"]


@exhaustive
def test_a_sound_cache_is_checked_only_after_a_change_and_is_kept(cached):
    check = "git rev-list --all"
    assert check not in cached.pick(3, "-v").err
    assert check not in cached.plan(3, "-v").err
    damage("inventory", delete)

    ran = cached.plan(3, "-v")

    assert check in ran.err
    assert "damaged" not in ran.err
    assert check not in cached.plan(3, "-v").err


def recall(directory, question, answer):
    store = Cache(directory)
    found = store.recall(question, lambda: answer)
    store.close()
    return found


def test_answers_that_go_unused_are_dropped(tmp_path, monkeypatch):
    start = time.time()
    recall(tmp_path, "used", b"first")
    recall(tmp_path, "unused", b"first")

    for days in (KEPT_DAYS - 1, KEPT_DAYS + 2):
        monkeypatch.setattr(time, "time", lambda days=days: start + days * 86_400)
        recall(tmp_path, f"asked on day {days}", b"")
        assert recall(tmp_path, "used", b"anew") == b"first"

    assert recall(tmp_path, "unused", b"anew") == b"anew"


def test_other_code_gives_its_own_answers(tmp_path, monkeypatch):
    for release in (b"one", b"two", b"three"):
        monkeypatch.setattr(cache, "_code_digest", release.decode)
        assert recall(tmp_path, "question", release) == release

    assert len(list(tmp_path.glob("answers-*"))) == 2


def test_a_damaged_store_gives_the_right_answer_or_none_and_heals(tmp_path):
    chance = random.Random(0)
    answers = {f"question {n}": b"answer %d" % n * 20 for n in range(40)}

    def use():
        store = Cache(tmp_path)
        store.load(answers)
        found = {question: store.get(question) for question in answers}
        for question in (question for question in answers if found[question] is None):
            store.put(question, answers[question])
        store.close()
        return found

    use()
    [path] = tmp_path.glob("answers-*")
    whole = path.read_bytes()
    for _ in range(40):
        data = bytearray(whole)
        for _ in range(chance.choice([1, 8, 64])):
            data[chance.randrange(chance.choice([200, len(data)]))] = chance.randrange(256)
        path.write_bytes(data)

        assert all(answer in (None, answers[question]) for question, answer in use().items())
        use()
        assert use() == answers
