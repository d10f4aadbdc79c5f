"""For any edits on either side, a pick gives the verdict and the tree of `git cherry-pick`."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from syncer.git.merge import Merger
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from tests.support.repos import Repo, numbered

START = {path: ("100644", numbered(path, 12)) for path in ("top", "d/a", "d/b", "d/s/c", "e/x")}
PATHS = [*START, "d", "d/new", "d/s/new", "e/new", "e/x/deep", "n/one"]
DIRECTORIES = ["d", "d/s", "e", "n", "n/m"]

index, path, directory = st.integers(0, 6), st.sampled_from(PATHS), st.sampled_from(DIRECTORIES)
edit = st.tuples(st.just("edit"), index, st.sampled_from([0, 1, 6, 11]), st.sampled_from("xy"))
operation = st.one_of(
    edit,
    edit,
    st.tuples(st.just("add"), path, st.sampled_from("xy")),
    st.tuples(st.just("delete"), index),
    st.tuples(st.just("rename"), index, path),
    st.tuples(st.just("move directory"), directory, directory),
    st.tuples(st.just("mode"), index, st.sampled_from(["100755", "120000"])),
)


def operations(least):
    return st.lists(operation, min_size=least, max_size=3)


def edited(files, steps):
    files = dict(files)

    def put(name, entry):
        for other in list(files):
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                del files[other]
        files[name] = entry

    for kind, first, *rest in steps:
        name = sorted(files)[first % len(files)] if isinstance(first, int) else first
        if kind == "edit":
            rows = files[name][1].splitlines(keepends=True)
            rows[rest[0]] = f"{rest[1]}\n"
            files[name] = (files[name][0], "".join(rows))
        elif kind == "add":
            put(name, ("100644", numbered(name + rest[0], 12)))
        elif kind == "delete" and len(files) > 1:
            del files[name]
        elif kind == "rename":
            put(rest[0], files.pop(name))
        elif kind == "move directory":
            moved = {old: files.pop(old) for old in list(files) if old.startswith(f"{name}/")}
            for old, entry in moved.items():
                put(rest[0] + old.removeprefix(name), entry)
        elif kind == "mode":
            files[name] = (rest[0], files[name][1])
    return files


def make_commits(repo, states):
    stream = ""
    for name, (parent, files) in states.items():
        stream += f"commit refs/heads/{name}\ncommitter T <t@example.invalid> 1 +0000\ndata 0\n"
        stream += (f"from refs/heads/{parent}\n" if parent else "") + "deleteall\n"
        for file, (mode, text) in files.items():
            stream += f"M {mode} inline {file}\ndata {len(text)}\n{text}\n"
    repo.git("fast-import", "--quiet", stdin=stream.encode())


def compare(prefix, ours, earlier, picked):
    with tempfile.TemporaryDirectory() as directory:
        repo = Repo.create(Path(directory, "repo"), "unused")
        parent = edited(START, earlier)
        make_commits(
            repo,
            {
                "fork": (None, edited(START, ours)),
                "parent": (None, parent),
                "pick": ("parent", edited(parent, picked)),
            },
        )
        source = Repository(repo.path)
        scratch = ScratchRepository(Path(directory, "scratch"), [source.common_dir / "objects"], [])
        trees = repo.git("rev-parse", "fork:", "parent:", "pick:").split()
        tree = TreeBuilder(scratch, trees[0], source)
        merger = Merger(
            scratch, prefix, TreeBuilder(scratch, trees[0], source), Path(directory, "none")
        )
        merge = merger.merge(scratch.diff(trees[1], trees[2], source), tree)
        result = tree.apply(merge.edits).write()
        scratch.close()

        repo.git("switch", "-q", "fork")
        by_git = repo.run("cherry-pick", "--no-commit", "pick")

        assert by_git.returncode == (1 if merge.conflicts else 0), by_git
        if merge.conflicts:
            # A file that is in another's way is named after its side, which is labelled otherwise.
            theirs = {row.split("\t")[1] for row in repo.git("ls-files", "-u").splitlines()}
            assert {c.path.split("~")[0] for c in merge.conflicts if c.stages} == {
                path.split("~")[0] for path in theirs
            }
        else:
            assert result == repo.git("write-tree")


any_edits = given(
    st.sampled_from(["", "external/llvm"]), operations(0), operations(0), operations(1)
)


@pytest.mark.exhaustive
@settings(max_examples=250)
@any_edits
def test_many_more_edits(prefix, ours, earlier, picked):
    compare(prefix, ours, earlier, picked)


@settings(max_examples=40)
@any_edits
# Each of these would be spliced wrongly if a rename were overlooked.
@example("", [("move directory", "e", "n")], [], [("add", "e/new", "x")])
@example("", [("add", "e/new", "x")], [], [("move directory", "e", "n")])
@example("", [("rename", 0, "n/one")], [], [("delete", 0)])
@example("", [("add", "n/one", "x")], [], [("add", "n", "x")])
def test_the_verdict_and_the_tree_are_gits(prefix, ours, earlier, picked):
    compare(prefix, ours, earlier, picked)
