"""For any edits on either side, a pick gives the verdict and the tree of `git cherry-pick`."""

import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from syncer.git.merge import Merger
from syncer.git.objects import EMPTY_TREE, Entry
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Effect, Trials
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


@contextmanager
def merging(ours, picks, prefix=""):
    """A repository, its scratch, a merger, the fork's tree, and a patch for each pair of states."""
    with tempfile.TemporaryDirectory() as directory:
        repo = Repo.create(Path(directory, "repo"), "unused")
        states = {"fork": (None, edited(START, ours))}
        for number, (earlier, picked) in enumerate(picks):
            parent = edited(START, earlier)
            states[f"parent{number}"] = (None, parent)
            states[f"pick{number}"] = (f"parent{number}", edited(parent, picked))
        make_commits(repo, states)
        source = Repository(repo.path)
        scratch = ScratchRepository(Path(directory, "scratch"), [source.common_dir / "objects"], [])
        with closing(scratch):
            fork, *trees = repo.git("rev-parse", *(f"{name}:" for name in states)).split()
            tree = TreeBuilder(scratch, fork, source)
            merger = Merger(scratch, prefix, tree.copy(), Path(directory, "none"))
            patches = scratch.diffs(list(zip(trees[::2], trees[1::2], strict=True)), source)
            yield repo, scratch, merger, tree, patches


def compare(prefix, ours, earlier, picked, how=Merger.merge):
    with merging(ours, [(earlier, picked)], prefix) as (repo, _, merger, tree, [patch]):
        merge = how(merger, patch, tree)
        result = tree.apply(merge.edits).write()

        repo.git("switch", "-q", "fork")
        by_git = repo.run("cherry-pick", "--no-commit", "pick0")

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
# The patch moves a directory in which the fork has only edited, or has added one level down.
@example("", [("edit", 3, 0, "x")], [], [("move directory", "d", "n")])
@example("", [("add", "d/s/new", "x")], [], [("move directory", "d", "n")])
def test_the_verdict_and_the_tree_are_gits(prefix, ours, earlier, picked):
    compare(prefix, ours, earlier, picked)


@settings(max_examples=20)
@given(operations(1), operations(0), operations(1))
# The patch edits the one file of a directory that has moved, and adds another beside it.
@example([("move directory", "e", "n")], [], [("edit", 3, 0, "x"), ("add", "e/new", "x")])
# It edits a file that has taken its own directory's place, and deletes one that moved out of there.
@example([("rename", 1, "n/one"), ("rename", 0, "d")], [], [("edit", 0, 0, "x"), ("delete", 1)])
# It edits two files, of which one is deleted and one has moved.
@example([("delete", 0), ("rename", 0, "n/one")], [], [("edit", 0, 0, "x"), ("edit", 1, 0, "x")])
# It edits two files of a directory whose place a file has taken.
@example([("add", "d", "x")], [], [("edit", 0, 0, "x"), ("edit", 1, 0, "x")])
def test_a_bump_that_remembers_moves_merges_as_git_does(ours, earlier, picked):
    def merge(merger, patch, tree):
        # One search serves several patches, so here each file is a patch.
        merger.find_deleted_files([replace(patch, changes=(c,)) for c in patch.changes], tree)
        return merger.merge_in_series(patch, tree)

    compare("", ours, earlier, picked, merge)


@settings(max_examples=15)
@given(operations(1), st.lists(st.tuples(operations(0), operations(1)), min_size=2, max_size=4))
# Both patches edit a file that the fork lacks. It has one of the two under another name.
@example(
    [("delete", 0), ("rename", 0, "n/one")],
    [([], [("edit", 0, 0, "x")]), ([], [("edit", 1, 0, "x")])],
)
# The fork has moved a directory. That the first patch may add to it says nothing of the second.
@example(
    [("move directory", "d/s", "e")],
    [([], [("move directory", "e", "d/s")]), ([], [("add", "d/s/new", "x")])],
)
def test_prepared_trials_give_the_verdicts_of_merges(ours, picks):
    with merging(ours, picks) as (_, scratch, merger, tree, patches):
        trials = Trials(scratch, merger)
        trials.prepare(patches, tree)

        for patch in patches:
            effect, merge = trials.effect(patch, tree), merger.merge(patch, tree)
            clean = Effect.CHANGE if merge.edits else Effect.NONE
            assert effect is (Effect.CONFLICT if merge.conflicts else clean)


tree_step = st.tuples(
    st.sampled_from(["apply", "apply", "apply", "read", "copy", "patch", "write"]),
    path,
    st.sampled_from([None, b"x", b"y"]),
)


@settings(max_examples=10)
@given(st.lists(st.lists(tree_step, min_size=4, max_size=12), min_size=8, max_size=8))
# A file takes the place of a directory in which another has just been edited.
@example([[("apply", "d/a", b"x"), ("apply", "d", b"y")]])
def test_a_tree_in_memory_holds_what_a_plain_dictionary_does(stories):
    with merging([], []) as (_, scratch, _, start, _):

        def files_in(tree):
            return scratch.diff(EMPTY_TREE, tree, start.source).edits

        def with_file(files, name, entry):
            def is_in_the_way(other):
                return entry and (other.startswith(f"{name}/") or name.startswith(f"{other}/"))

            kept = {other: old for other, old in files.items() if not is_in_the_way(other)}
            return {other: new for other, new in (kept | {name: entry}).items() if new}

        for steps in stories:
            tree, files, copies, patches = start.copy(), files_in(start.write()), [], []
            for action, name, text in steps:
                entry = text and Entry("100644", scratch.write("blob", text))
                if action == "apply":
                    tree.apply({name: entry})
                    files = with_file(files, name, entry)
                elif action == "read":
                    assert tree.file(name) == files.get(name)
                    assert tree.has_directory(name) == any(f.startswith(f"{name}/") for f in files)
                elif action == "copy":
                    copies.append((tree, files))
                    tree = tree.copy()
                elif action == "patch":
                    after = with_file(files, name, entry)
                    patches.append((tree.patch_to({name: entry}), files, after))
                else:
                    tree.write()

            for one, expected in [*copies, (tree, files)]:
                assert [one.file(name) for name in PATHS] == [expected.get(name) for name in PATHS]
                assert files_in(one.write()) == expected
            for patch, before, after in patches:
                assert (files_in(patch.before), files_in(patch.after)) == (before, after)
