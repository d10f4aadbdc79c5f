"""What a person may do to a fork while a pick is paused."""

import json
import os
import shlex
import shutil

import pytest

from tests.support.repos import Repo, numbered
from tests.support.world import PREFIX, TEST, A, B, C, syncer

RESOLVED = numbered("a", l5="ours and theirs")
DISCARDED = "refs/syncer/discarded"
exhaustive = pytest.mark.exhaustive


def make_clash(world):
    """PR 1 is clean, PR 2 conflicts in A, and PR 3 is clean."""
    world.patch("Ours", {A: numbered("a", l5="ours")})
    world.land(1, {B: "one\n"})
    world.land(2, {A: numbered("a", l5="theirs"), TEST: "two\n"})
    world.land(3, {C: "three\n"})
    return world


@pytest.fixture
def clash(world):
    return make_clash(world)


def resolved(world, *refs):
    """Pause, resolve without staging, and return the worktree."""
    worktree = world.pick(*refs, status=3).worktree
    worktree.write({world.place(A): RESOLVED})
    return worktree


def is_kept(world, text):
    return bool(world.fork.git("log", "--all", "--reflog", "-m", "--format=%H", f"-S{text}"))


def follow_advice(worktree, message):
    worktree.git(*shlex.split(message.split("`")[1])[1:])


@pytest.mark.parametrize("place", ["develop", pytest.param("HEAD^", marks=exhaustive)])
def test_a_moved_head_is_refused_until_it_is_back_at_the_resolution(clash, place):
    worktree = resolved(clash, 1, 2)
    worktree.git("commit", "-qam", "My resolution")
    mine = worktree.sha()
    worktree.git("checkout", "-q", "--detach", place)

    refusal = clash.json("continue", status=4).message

    assert (len(clash.picks()), clash.fork.sha(DISCARDED)) == (1, mine)
    follow_advice(worktree, refusal)
    clash.json("continue")
    assert [clash.read(path) for path in (A, B, TEST)] == [RESOLVED, "one\n", "two\n"]


@exhaustive
def test_a_newer_commit_of_another_branch_is_not_taken_for_the_resolution(clash):
    worktree = resolved(clash, 2)
    clash.patch("Someone else's", {C: "unrelated\n"})
    worktree.git("add", "-u")
    worktree.git("checkout", "-q", "--detach", "develop")

    follow_advice(worktree, clash.json("continue", status=4).message)
    clash.json("continue")

    assert (clash.read(A), clash.read(C)) == (RESOLVED, numbered("c"))


@exhaustive
def test_a_conflict_that_a_checkout_wiped_is_shown_again(clash):
    worktree = clash.pick(1, 2, status=3).worktree
    worktree.git("checkout", "-qf", "--detach", "develop")

    assert clash.json("continue", status=3).actions == ["conflict"]

    assert "<<<<<<< fork" in (worktree.path / clash.place(A)).read_text()
    worktree.write({clash.place(A): RESOLVED})
    clash.json("continue")
    assert (clash.read(A), clash.read(B)) == (RESOLVED, "one\n")


@exhaustive
@pytest.mark.parametrize("command", ["skip", "abort"])
def test_a_commit_that_head_has_left_outlives_the_worktree(clash, command):
    worktree = resolved(clash, 1, 2)
    worktree.git("commit", "-qam", "My resolution")
    worktree.git("checkout", "-q", "--detach", "develop")

    clash.json(command)

    assert not worktree.path.exists()
    assert is_kept(clash, "ours and theirs")


@exhaustive
def test_a_staged_version_that_was_edited_again_is_kept(clash):
    worktree = resolved(clash, 2)
    worktree.git("add", "-u")
    worktree.write({clash.place(A): "second thoughts\n"})

    clash.json("abort")

    assert clash.read(A, DISCARDED) == "second thoughts\n"
    assert clash.read(A, f"{DISCARDED}^2") == RESOLVED


@exhaustive
@pytest.mark.parametrize("mine", ["llvm/lib/new/inside/mine.h", "llvm/lib/new"])
def test_the_next_conflict_overwrites_no_untracked_file_or_directory(clash, mine):
    clash.patch("Ours too", {"mlir/x": "ours\n"})
    clash.land(4, {"mlir/x": "theirs\n", "llvm/lib/new/inside": "upstream's\n"})
    worktree = clash.pick(2, 4, status=3).worktree
    worktree.write({clash.place(mine): "mine\n"})

    clash.json("skip", status=3)

    files = filter(os.path.isfile, (worktree.path / PREFIX).rglob("*"))
    assert {"mine\n", "upstream's\n"} <= {file.read_text() for file in files}


def test_abort_leaves_what_is_staged_in_the_users_checkout(clash):
    clash.fork.git("switch", "-qc", "fix")
    clash.pick(1, 2, status=3)
    clash.fork.write({"mlir/x": "staged\n"})
    clash.fork.git("add", "mlir/x")
    clash.fork.write({"mlir/x": "edited again\n"})

    clash.json("abort")

    assert clash.picks() == []
    assert clash.fork.git("status", "--porcelain", "-uno") == "MM mlir/x"
    assert clash.fork.read("", "mlir/x") == "staged\n"


def test_a_copy_of_the_fork_goes_on_alone(clash):
    first, original = resolved(clash, 2), clash.fork
    clash.fork = Repo(shutil.copytree(original.path, clash.root / "copy"))
    (original.path / "syncer.toml").write_text("not for the copy")
    worktree = Repo(clash.fork.path / first.path.relative_to(original.path))
    worktree.git("add", "-u")

    syncer("continue", "-C", worktree.path)

    assert clash.read(A) == RESOLVED
    assert first.git("ls-files", "--unmerged")
    assert str(first.path) in original.git("worktree", "list")
    assert len(clash.fork.git("worktree", "list").splitlines()) == 1


def as_the_first_release_left_it(worktree):
    record = worktree.git("rev-parse", "--absolute-git-dir")
    worktree.git("worktree", "unlock", ".")
    (worktree.path / ".git").write_text(f"gitdir: {record}\n")


@exhaustive
def test_a_copy_never_follows_an_absolute_link_to_the_original(clash):
    first, original = resolved(clash, 2), clash.fork
    as_the_first_release_left_it(first)
    clash.fork = Repo(shutil.copytree(original.path, clash.root / "copy"))

    syncer("continue", "-C", clash.fork.path / first.path.relative_to(original.path))

    assert clash.read(A) == RESOLVED
    assert first.git("ls-files", "--unmerged")


@exhaustive
def test_a_pause_survives_a_move_and_a_prune(clash):
    resolved(clash, 2)
    clash.fork = Repo(clash.fork.path.rename(clash.root / "moved"))
    clash.fork.git("worktree", "prune")

    clash.json("continue")

    assert clash.read(A) == RESOLVED


@exhaustive
@pytest.mark.parametrize(("command", "status"), [("continue", 3), ("abort", 0)])
def test_the_files_of_a_worktree_that_git_forgot_are_set_aside(clash, command, status):
    as_the_first_release_left_it(resolved(clash, 2))
    clash.fork = Repo(clash.fork.path.rename(clash.root / "moved"))
    clash.fork.git("worktree", "prune")
    worktrees = clash.fork.path / ".git/syncer/worktrees"

    ran = syncer(command, "-C", worktrees / "fix", status=status)

    assert str(worktrees / "fix~pruned") in ran.err
    assert (worktrees / "fix~pruned" / clash.place(A)).read_text() == RESOLVED


@exhaustive
def test_a_worktree_that_stays_can_be_removed_as_advised(clash):
    worktree = resolved(clash, 2)
    worktree.write({"build/llc": "hours of work"})
    assert "`git worktree remove --force`" in clash.json("continue").err

    clash.fork.git("worktree", "remove", "--force", worktree.path)

    assert not worktree.path.exists()


@pytest.mark.parametrize("other", [None, pytest.param("elsewhere", marks=exhaustive)])
def test_a_pause_keeps_its_config_when_a_checkout_takes_the_file(clash, other):
    worktree = resolved(clash, 2, 3)
    config = (clash.fork.path / "syncer.toml").read_text()
    clash.fork.write({"syncer.toml": other and config.replace(PREFIX, other)})

    syncer("continue", "-C", worktree.path)

    assert (clash.read(A), clash.read(C)) == (RESOLVED, "three\n")


@exhaustive
def test_a_pause_is_stored_in_format_2(clash):
    clash.pick(2, 3, status=3)

    [file] = (clash.fork.path / ".git/syncer/paused").iterdir()

    record = json.loads(file.read_text())
    assert (record["format"], record["phase"]["kind"]) == (2, "conflicted")
    assert [todo["pr"] for todo in record["remaining"]] == [2, 3]


@pytest.mark.parametrize(
    ("autocrlf", "is_converted"),
    [
        ("input", True),
        pytest.param("true", True, marks=exhaustive),
        pytest.param("false", False, marks=exhaustive),
    ],
)
def test_a_resolution_saved_with_crlf_is_taken_as_git_takes_it(clash, autocrlf, is_converted):
    saved = RESOLVED.replace("\n", "\r\n")
    clash.fork.git("config", "core.autocrlf", autocrlf)
    clash.pick(2, status=3).worktree.write({clash.place(A): saved})

    clash.json("continue")

    assert clash.read(A) == (RESOLVED if is_converted else saved)


@pytest.mark.parametrize(
    ("script", "staged"),
    [
        ("a\r\nB\r\n", "all"),
        pytest.param("a\r\nB\r\n", "the conflict", marks=exhaustive),
        pytest.param("a\r\nB\n", "the conflict", marks=exhaustive),
    ],
)
def test_a_file_that_only_looks_edited_keeps_upstreams_blob(world, script, staged):
    world.patch("Ours", {A: numbered("a", l5="ours"), ".gitattributes": "*.bat text eol=crlf\n"})
    world.land(1, {A: numbered("a", l5="theirs"), "t.bat": script})
    worktree = resolved(world, 1)
    os.utime(worktree.path / world.place("t.bat"), (1, 1))
    worktree.git("add", *(["-u"] if staged == "all" else [world.place(A)]))

    world.json("continue")

    assert world.read("t.bat") == script
    assert "t.bat" not in world.fork.message("fix")
