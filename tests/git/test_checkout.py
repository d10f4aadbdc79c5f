"""The build's worktree tells a person's edits from what only looks like them."""

import os
import shutil

import pytest

from syncer.git.checkout import check_out
from syncer.git.repository import Repository
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    made = Repo.create(tmp_path / "repo", "main")
    made.commit("A script", {"t.bat": "a\r\nb\r\n"})
    made.write({".gitattributes": "*.bat text eol=crlf\n"})
    made.git("add", ".gitattributes")
    made.commit_index("A policy that came too late")
    return made


def test_line_ends_are_not_edits_but_edits_to_that_file_are(repo, tmp_path):
    repository, build = Repository(repo.path), tmp_path / "build"
    check_out(repository, build, repo.sha())
    os.utime(build / "t.bat", (1, 1))
    assert Repo(build).git("status", "--porcelain") == "M t.bat"

    assert Repository(build).modified_files() == []
    assert check_out(repository, build, repo.sha()) is None

    (build / "t.bat").write_bytes(b"a\r\nmine\r\n")
    assert Repository(build).modified_files() == ["t.bat"]
    assert "mine" in repo.read(check_out(repository, build, repo.sha()), "t.bat")


def test_a_copy_of_the_fork_builds_in_its_own_worktree(repo, tmp_path):
    check_out(Repository(repo.path), repo.path / ".git/build", repo.sha("HEAD^"))
    copy = shutil.copytree(repo.path, tmp_path / "copy")

    check_out(Repository(copy), copy / ".git/build", repo.sha())

    assert Repo(copy / ".git/build").sha() == repo.sha()
    assert Repo(repo.path / ".git/build").sha() == repo.sha("HEAD^")
