"""The settings that change what `git cherry-pick` gives change a pick in the same way."""

import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, A

exhaustive = pytest.mark.exhaustive


def assert_picks_as_git_does(world, commit):
    """Returns whether the pick is clean."""
    ran = world.pick(commit, status=None)
    world.fork.git("fetch", "-q", world.upstream.path, "main")
    by_git = world.fork.run("cherry-pick", commit)
    assert ran.status == (3 if by_git.returncode else 0), (ran, by_git)
    assert by_git.returncode or world.fork.sha("fix:") == world.fork.sha("HEAD:")
    return not by_git.returncode


@pytest.mark.parametrize(
    "driver",
    [
        "sh \"$(git rev-parse --show-toplevel)/tools/driver\" %A '%B' %P",
        pytest.param('sh tools/driver "%A" "%B" %P', marks=exhaustive),
        pytest.param("sh -c 'sh tools/driver %A %B \"$0\"' %P # 100%% ours", marks=exhaustive),
    ],
)
def test_a_merge_driver_runs_in_the_checkout(bare_world, driver):
    world = bare_world.clone()
    script = '{ cat "$2" "$3"; git log -1 --format=%s; } > "$1"\n'
    world.fork.git("config", "merge.own.driver", driver)
    files = {".gitattributes": "*.cpp merge=own\n", "tools/driver": script}
    world.patch("Ours", {**files, A: "ours\n"})

    assert assert_picks_as_git_does(world, world.land(1, {A: "theirs\n"}))
    assert world.read(A) == "theirs\nours\nOurs\n"


@pytest.mark.parametrize("algorithm", ["myers", pytest.param("histogram", marks=exhaustive)])
def test_the_diff_algorithm_counts_when_it_does_for_git(bare_world, algorithm):
    lines = {"}": "}", "_": "", "r": "  return;", "i": "if (x) {", "f": "  f();", "g": "  g();"}
    # Myers merges these, and the histogram algorithm finds a conflict.
    base, ours, theirs = (
        "".join(f"{lines[letter]}\n" for letter in text)
        for text in ("}_f}r}rifgigii", "}f}r}rifgii_rgii", "}_fgi}rifgigiif")
    )
    bare_world.upstream.commit("Base", {A: base})
    world = bare_world.clone()
    world.fork.git("config", "diff.algorithm", algorithm)
    world.patch("Ours", {A: ours})

    assert_picks_as_git_does(world, world.land(1, {A: theirs}))


@exhaustive
def test_rename_detection_follows_the_forks_setting(bare_world):
    world = bare_world.clone()
    world.fork.git("config", "diff.renames", "false")
    world.patch("Move it", {A: None, "llvm/lib/moved.cpp": FILES[A]})

    assert_picks_as_git_does(world, world.land(1, {A: numbered("a", l5="theirs")}))
