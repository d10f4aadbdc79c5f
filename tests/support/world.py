"""An upstream, a fork of it, and the syncer command."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from syncer.cli.app import run
from tests.support.repos import Repo, numbered

PREFIX = "external/llvm-project"
A, B, C = "llvm/lib/a.cpp", "llvm/lib/b.cpp", "llvm/lib/c.cpp"
TEST = "llvm/test/t.ll"
FILES = {
    "llvm/CMakeLists.txt": "project(LLVM)\n",
    A: numbered("a"),
    B: numbered("b"),
    C: numbered("c"),
    TEST: numbered("t"),
    "mlir/x": numbered("x"),
    "flang/lib/f.cpp": numbered("f"),
}
SYNCER = [sys.executable, "-m", "syncer"]


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def actions(self):
        return [step["action"] for step in self.json["steps"]]

    @property
    def reasons(self):
        return [step["reason"] for step in self.json["steps"]]

    @property
    def commits(self):
        return [step["commit"] for step in self.json["steps"]]

    @property
    def message(self):
        return self.json["error"]["message"]

    @property
    def worktree(self):
        return Repo(self.json["worktree"])


def syncer(*args, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        ran = Ran(run([str(arg) for arg in args]), out.getvalue(), err.getvalue())
    assert "Please report it" not in ran.err, ran.err
    assert status in (None, ran.status), f"exit {ran.status}\n{ran.out}\n{ran.err}"
    return ran


def require(program):
    """The path of a program. CI must have it, and a user's machine need not."""
    if found := shutil.which(program):
        return Path(found)
    if os.environ.get("CI"):
        pytest.fail(f"{program} is missing")
    pytest.skip(f"{program} is not installed")


def _history(repo):
    return (repo.path / ".git/logs/HEAD").read_text()


class World:
    def __init__(self, root, like=None):
        """Copying the repositories of a world `like` it is many times quicker than making them."""
        self.root, self._like = root, like
        if like:
            self.upstream = Repo(shutil.copytree(like.upstream.path, root / "upstream"))
        else:
            self.upstream = Repo.create(root / "upstream", "main")
            self.upstream.commit("Start", FILES)
        self.fork = None
        self.prefix = ""
        self.layout = 'layout = "plain"'

    def vendor(self, source=None, config=""):
        """Make the fork as rocMLIR was made: `git subtree add --squash`."""
        self.prefix = PREFIX
        if self._like and not source and _history(self.upstream) == _history(self._like.upstream):
            self.fork = Repo(shutil.copytree(self._like.fork.path, self.root / "fork"))
        else:
            require(Path(self.upstream.git("--exec-path")) / "git-subtree")
            self.fork = Repo.create(self.root / "fork", "develop")
            self.fork.commit(
                "Start the fork", {"mlir/x": FILES["mlir/x"], ".gitignore": "build/\n"}
            )
            self.sync(source, "add")
        self.configure(config)
        return self

    def clone(self, config=""):
        self.fork = self.upstream.clone(self.root / "fork", "--single-branch")
        self.fork.git("remote", "set-head", "origin", "--delete")
        self.fork.git("remote", "remove", "origin")
        self.fork.git("branch", "-m", "develop")
        self.configure(config)
        return self

    def sync(self, source=None, verb="pull"):
        source = (source or self.upstream).path
        self.fork.git("update-index", "-q", "--refresh")
        self.fork.git("subtree", verb, "--squash", "-P", PREFIX, "-m", "Sync", source, "HEAD")

    def replace_the_copy(self, base, extra=None):
        """A sync of the single-parent shape, which drops every patch."""
        self.fork.git("fetch", "-q", self.upstream.path, "main")
        self.fork.git("rm", "-rq", PREFIX)
        self.fork.git("read-tree", "-u", f"--prefix={PREFIX}/", base)
        self.patch(f"Sync\n\ngit-subtree-dir: {PREFIX}\ngit-subtree-split: {base}\n", extra or {})

    def configure(self, extra="", url=None):
        layout = self.layout
        if self.prefix:
            layout = f'layout = "subtree"\nprefix = "{PREFIX}"\nsubject_prefix = "[EXTERNAL]"'
        (self.fork.path / "syncer.toml").write_text(
            f'[upstream]\nrepo = "llvm/llvm-project"\nbranch = "main"\n'
            f'url = "{url or self.upstream.path}"\n\n'
            f'[fork]\nbranch = "develop"\n{layout}\n\n{extra}'
        )

    def use_clone_of_fork(self, *options):
        self.fork = self.fork.clone(self.root / "clone", *options)
        self.configure()

    def place(self, path):
        return f"{self.prefix}/{path}" if self.prefix else path

    def land(self, number, files, title="Change things", body=""):
        """Squash-merge a PR, as LLVM does."""
        return self.upstream.commit(f"{title} (#{number})\n\n{body}".strip() + "\n", files)

    def patch(self, message, files):
        """Commit to the fork's copy of upstream."""
        return self.fork.commit(message, {self.place(p): text for p, text in files.items()})

    def read(self, path, revision="fix"):
        return self.fork.read(revision, self.place(path))

    def copy(self, revision="fix"):
        return self.fork.sha(f"{revision}:{self.prefix}")

    def picks(self):
        return self.fork.commits("develop..fix")

    def syncer(self, command, *args, status=0):
        return syncer(command, *args, "-C", self.fork.path, status=status)

    def json(self, command, *args, status=0):
        return self.syncer(command, *args, "--json", status=status)

    def pick(self, *args, status=0):
        return self.json("pick", *args, "--branch", "fix", status=status)

    def plan(self, *args, status=0):
        return self.json("plan", *args, status=status)

    def status(self, *refs):
        """The one change that these REFs name."""
        [change] = self.json("status", *refs).json["changes"]
        return change

    def base_check(self, status=0):
        """What `doctor` says of the base. With no toolchain, it spends no time on compiling."""
        config = self.root / "no-toolchain.toml"
        text = (self.fork.path / "syncer.toml").read_text()
        config.write_text(f'{text}\n[validate]\ntoolchain = "none"\n')
        checks = self.json("doctor", "--offline", "--config", config, status=status).json["checks"]
        return next(check for check in checks if check["name"] == "base")

    def merge_picks(self):
        self.fork.git("merge", "-q", "--ff-only", "fix")
        self.fork.git("branch", "-d", "fix")

    def start(self, *args, **options):
        """Run syncer as a process of its own."""
        argv = [*SYNCER, *map(str, args), "-C", str(self.fork.path)]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)

    def delete_cache(self):
        shutil.rmtree(os.environ["XDG_CACHE_HOME"])

    def assert_sound(self):
        """The fork is whole without the cache, and holds no lock."""
        self.fork.git("fsck", "--full", "--no-dangling")
        git_dir = self.fork.path / ".git"
        assert not list(git_dir.rglob("*.lock"))
        assert not (git_dir / "objects/info/alternates").exists()
        assert not (git_dir / "shallow").exists()
        assert "promisor" not in self.fork.git("config", "--list", "--local")
