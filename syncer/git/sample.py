"""Making small repositories from scratch, for the demo."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from syncer.git.command import Git
from syncer.git.objects import ObjectId


class SampleRepository:
    """A new repository, whose commits get fixed dates."""

    def __init__(self, path: Path, branch: str, owner: str, clock: Iterator[int]) -> None:
        self._clock = clock
        path.mkdir()
        self.path = path
        self._git = Git(path, {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"})
        self._git.run("init", "--quiet", "--template=", f"--initial-branch={branch}")
        self._git.run("config", "user.name", owner)
        self._git.run("config", "user.email", "demo@example.invalid")
        self._git.run("config", "commit.gpgSign", "false")

    def commit(self, message: str, files: Mapping[str, str | None]) -> ObjectId:
        """Commit files. None deletes one."""
        for name, text in files.items():
            if text is None:
                (self.path / name).unlink()
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_text(text)
        self._git.run("add", "--all")
        self._git.run("commit", "--quiet", "--message", message, env=self._next_date())
        return ObjectId(self._git.text("rev-parse", "HEAD"))

    def branch(self, name: str) -> None:
        self._git.run("branch", name)

    def take(self, other: "SampleRepository") -> None:
        """Merge another repository's HEAD."""
        self._git.run("fetch", "--quiet", str(other.path), "HEAD")
        # git's own message would hold the path.
        options = ("--quiet", "--message", "Merge upstream")
        self._git.run("merge", *options, "FETCH_HEAD", env=self._next_date())

    def add_subtree(self, other: "SampleRepository", prefix: str) -> None:
        """What `git subtree add --squash` does. Some systems package that command separately."""
        git, date = self._git, self._next_date()
        git.run("fetch", "--quiet", str(other.path), "HEAD")
        split = git.text("rev-parse", "FETCH_HEAD")
        message = (
            f"Squashed '{prefix}/' content from commit {split[:7]}\n\n"
            f"git-subtree-dir: {prefix}\ngit-subtree-split: {split}"
        )
        squash = git.text("commit-tree", "-m", message, "FETCH_HEAD^{tree}", env=date)
        git.run("merge", "--strategy=ours", "--no-commit", "--allow-unrelated-histories", squash)
        git.run("read-tree", f"--prefix={prefix}/", "-u", squash)
        git.run("commit", "--quiet", "-m", f"Merge commit '{squash}' as '{prefix}'", env=date)

    def _next_date(self) -> dict[str, str]:
        when = f"@{next(self._clock)} +0000"
        return {"GIT_AUTHOR_DATE": when, "GIT_COMMITTER_DATE": when}
