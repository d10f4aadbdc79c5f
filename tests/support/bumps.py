"""Bumping a fork, and forks that pin upstream."""

from tests.support.repos import Repo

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
