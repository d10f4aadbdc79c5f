"""Real git repositories, made a commit at a time."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path

_clock = count(1_700_000_000, 3600)


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Script:
    text: str


def numbered(name, size=30, **changed):
    """A text file of distinct lines. `l5="x"` replaces line 5, and `l5=None` removes it."""
    rows = (changed.get(f"l{n}", f"{name} line {n}") for n in range(1, size + 1))
    return "".join(f"{row}\n" for row in rows if row is not None)


class Repo:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def create(cls, path, branch):
        path.mkdir(parents=True)
        repo = cls(path)
        repo.git("init", "-q", "--template=", "-b", branch)
        return repo

    def run(self, *args, stdin=None, env=None):
        now = f"{next(_clock)} +0100"
        dates = {"GIT_AUTHOR_DATE": now, "GIT_COMMITTER_DATE": now}
        return subprocess.run(
            ["git", *map(str, args)],
            cwd=self.path,
            input=stdin,
            capture_output=True,
            env={**os.environ, **dates, **(env or {})},
        )

    def raw(self, *args, **options):
        done = self.run(*args, **options)
        assert done.returncode == 0, (args, done.stdout, done.stderr)
        return done.stdout

    def git(self, *args, **options):
        return self.raw(*args, **options).decode().strip()

    def write(self, files):
        for name, content in sorted(files.items(), key=lambda item: item[1] is not None):
            file = self.path / name
            if file.is_dir() and not file.is_symlink():
                shutil.rmtree(file)
            file.unlink(missing_ok=True)
            if content is None:
                for folder in file.parents:
                    if not folder.is_dir() or any(folder.iterdir()):
                        break
                    folder.rmdir()
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Link):
                file.symlink_to(content.target)
            elif isinstance(content, Script):
                file.write_text(content.text)
                file.chmod(0o755)
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, message, files=None, env=None):
        self.write(files or {})
        self.git("-c", "core.autocrlf=false", "add", "-A", "--", ".", ":!syncer.toml")
        return self.commit_index(message, env)

    def commit_index(self, message, env=None):
        text = message if isinstance(message, bytes) else message.encode()
        options = ("--allow-empty", "--cleanup=verbatim", "-F", "-")
        said = self.raw("-c", "core.abbrev=no", "commit", *options, stdin=text, env=env)
        return re.search(rb" ([0-9a-f]{40,})\] ", said)[1].decode()

    def sha(self, revision="HEAD"):
        return self.git("rev-parse", "--verify", revision)

    def has(self, revision):
        return self.run("rev-parse", "--verify", "-q", revision).returncode == 0

    def read(self, revision, path):
        return self.raw("cat-file", "blob", f"{revision}:{path}").decode()

    def message(self, revision):
        return self.raw("log", "-1", "--format=format:%B", revision).decode()

    def commits(self, span):
        return self.git("rev-list", "--reverse", span).split()

    def clone(self, path, *options):
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("clone", "-q", *options, f"file://{self.path}", path)
        return Repo(path)

    def pad(self, subjects):
        """Add many commits quickly, each of which changes one file of its own."""
        branch = "refs/padding"
        stream = f"reset {branch}\nfrom {self.sha()}\n"
        for subject in subjects:
            stream += (
                f"commit {branch}\ncommitter Tester <t@example.invalid> {next(_clock)} +0000\n"
            )
            stream += (
                f"data <<END\n{subject}\nEND\nM 644 inline padding\ndata <<END\n{subject}\nEND\n"
            )
        self.git("fast-import", "--quiet", stdin=stream.encode())
        self.git("reset", "-q", "--hard", branch)
        self.git("update-ref", "-d", branch)
