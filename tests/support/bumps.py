"""Bumping a fork, and forks that pin upstream."""

import subprocess

from tests.support.repos import Repo
from tests.support.review import edit
from tests.support.world import A, C, require

PIN = "cmake/llvm-hash.txt"
MODULE = "third_party/llvm-project"


def carried(world, *args):
    return world.json("carried", *args).json


def fates(report):
    return [(patch["kind"], patch["next"]) for patch in report["patches"]]


def pick(world, *refs):
    world.pick(*refs)
    world.merge_picks()
    return world.fork.sha()


def bump(world, *args, status=0):
    return world.json("bump", *args, "--branch", "fix", status=status)


def differences(world, base, revision="fix"):
    """The files in which the copy differs from an upstream commit, as git sees it."""

    def files(repo, tree):
        rows = (row.split("\t") for row in repo.git("ls-tree", "-r", tree).splitlines())
        return {path: entry for entry, path in rows}

    ours, theirs = files(world.fork, world.copy(revision)), files(world.upstream, base)
    return {path for path in ours | theirs if ours.get(path) != theirs.get(path)}


def pinning(world, files, keys, extra=""):
    """A fork that holds no copy. A file that is a SHA alone under MODULE becomes a submodule."""
    world.fork = Repo.create(world.root / "fork", "develop")
    world.fork.commit("Start", {name: text for name, text in files.items() if name != MODULE})
    if MODULE in files:
        world.fork.git("update-index", "--add", "--cacheinfo", f"160000,{files[MODULE]},{MODULE}")
        (world.fork.path / MODULE).mkdir(parents=True)
        world.fork.commit_index("Pin LLVM")
    world.layout = f'layout = "pin"\n{keys}'
    world.configure(extra)
    return world


def pinning_by_text(world, commit=None, extra=""):
    text = f"{commit or world.upstream.sha()}\n"
    return pinning(world, {PIN: text, "lib/pass.cpp": "plain\n"}, f'pin_file = "{PIN}"', extra)


class PinnedFork:
    """A fork that pins a fork of LLVM. That has picked PR 1, and has reverted the base's PR 9."""

    def __init__(self, world, path=MODULE, extra=""):
        self.world, self.path = world, path
        self.broken = world.land(9, edit(C, l5="nine"), title="Break it")
        work = world.upstream.clone(world.root / "llvm-work")
        world.land(1, edit(A, l5="one"), title="Fix it")
        work.git("fetch", "-q")
        work.git("cherry-pick", "-x", "origin/main")
        work.git("revert", "--no-edit", self.broken)
        self.first, self.work = work.sha(), work
        self.llvm = work.clone(world.root / "llvm.git", "--bare", "--no-local")
        self.table = f'[base]\nurl = "{self.llvm.path}"\n'
        files = {PIN: f"{self.first}\n"}
        if path == MODULE:
            modules = f'[submodule "llvm"]\n\tpath = {MODULE}\n\turl = {self.llvm.path}\n'
            files, self.table = {".gitmodules": modules, MODULE: self.first}, ""
        pinning(world, files, f'pin_file = "{path}"', self.table + extra)

    def pin(self, revision="fix", repo=None):
        repo, name = repo or self.world.fork, f"{revision}:{self.path}"
        return repo.sha(name) if self.path == MODULE else repo.git("show", name)

    @property
    def clone(self):
        """Where syncer commits for the LLVM fork."""
        return Repo(self.world.fork.path / ".git/syncer/pinned")

    def differences(self, base, revision="fix"):
        """The files in which a pin differs from an upstream commit, by git alone."""
        self.work.git("fetch", "-q", "origin")
        self.work.git("fetch", "-q", self.clone.path, self.pin(revision))
        assert self.work.git("merge-base", "origin/main", "FETCH_HEAD") == base
        return self.work.git("diff", "--name-only", base, "FETCH_HEAD").split()

    def message(self, revision="fix"):
        return self.world.fork.git("log", "-1", "--format=%B", revision)


PATCHES = "patches"


def keeping_files(world, files=None, extra="", pin=None):
    """A fork that pins upstream's tip, and applies the files of PATCHES to that."""
    placed = {f"{PATCHES}/{name}": text for name, text in (files or {}).items()}
    [(path, text)] = (pin or {PIN: f"{world.upstream.sha()}\n"}).items()
    keys = f'pin_file = "{path}"\npatches = "{PATCHES}"'
    return pinning(world, {path: text, **placed}, keys, extra)


def patch_files(world, revision="fix"):
    """The bytes of each file in PATCHES, by its name there."""
    paths = world.fork.git("ls-tree", "-r", "--name-only", revision, f"{PATCHES}/").splitlines()
    return {
        path.removeprefix(f"{PATCHES}/"): world.fork.raw("cat-file", "blob", f"{revision}:{path}")
        for path in paths
    }


def patched_checkout(world, revision="fix"):
    """A checkout of a commit's pin, to which GNU patch has applied that commit's files."""
    place, files = world.root / "patched", patch_files(world, revision)
    if not place.exists():
        world.upstream.git("worktree", "add", "--detach", place)
    checkout = Repo(place)
    checkout.git("reset", "-q", "--hard", world.fork.read(revision, PIN).strip())
    checkout.git("clean", "-qfd")
    series = files.pop("series").decode() if "series" in files else "\n".join(sorted(files))
    for name, *options in filter(None, (row.split("#")[0].split() for row in series.split("\n"))):
        argv = [require("patch"), "-f", "--no-backup-if-mismatch", "-p1", *options]
        done = subprocess.run(argv, cwd=place, input=files[name], capture_output=True)
        assert done.returncode == 0, (name, done.stdout, done.stderr)
    return checkout
