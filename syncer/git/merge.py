"""git's three-way merge of one patch onto a tree, without a checkout.

Each file takes the cheapest of three routes. Together they give what `git cherry-pick` gives:

1. Where the tree holds just what the patch starts from, the new entry is spliced in.
2. Files that both sides edited or added in place go to `git merge-tree` in trees of their own.
3. For the files that a rename on either side could reach, `git merge-tree` gets the whole trees.
"""

import hashlib
import json
import os
import shutil
from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from syncer.files import digest
from syncer.git.command import GitError, fields, for_each_core, git_version, nul_ended
from syncer.git.diffs import without_lookalikes
from syncer.git.objects import (
    EMPTY_TREE,
    TREE_MODE,
    Edits,
    Entry,
    FileChange,
    ObjectId,
    Patch,
    Source,
    blobs_of,
    directories_of,
    entry_from_json,
    under,
)
from syncer.git.scratch import ScratchRepository, merge_tree_options, user_attributes
from syncer.git.tree_builder import TreeBuilder, part_of, tree_row

T = TypeVar("T")

FORK, UPSTREAM = "fork", "upstream"
"""The labels on conflict markers."""

_DELETED = "modify/delete"
_ATTRIBUTES = ("merge", "conflict-marker-size", "text", "eol", "filter")


@dataclass(frozen=True)
class Conflict:
    """A path that a merge left unmerged, with its three sides."""

    path: str
    kind: str
    """git's word for it: `content`, `modify/delete`, `file location` and so on."""
    base: Entry | None
    ours: Entry | None
    theirs: Entry | None

    @property
    def stages(self) -> dict[int, Entry]:
        sides = enumerate((self.base, self.ours, self.theirs), start=1)
        return {stage: entry for stage, entry in sides if entry}


@dataclass(frozen=True)
class Merge:
    """The result of merging one patch onto a tree."""

    edits: Edits = field(default_factory=dict)
    """What changes in the tree. A conflicted file holds its markers."""
    conflicts: tuple[Conflict, ...] = ()

    @property
    def changes_nothing(self) -> bool:
        return not self.edits and not self.conflicts


class FileMerge(NamedTuple):
    """A file that both sides edited in place, or that both added."""

    path: str
    base: Entry | None
    ours: Entry
    theirs: Entry

    @property
    def sides(self) -> str:
        """The modes and blob ids of the file's three versions, joined for use in a cache key."""
        return "".join(side.mode[3] + side.id for side in self[1:] if side)


class MergeRoutes(NamedTuple):
    """A patch's files, sorted by how they are merged."""

    spliced: dict[str, Entry | None]
    file_merges: list[FileMerge]
    in_whole_trees: list[str]


class Series(NamedTuple):
    """Patches that go onto a tree, one after another."""

    patches: Sequence[Patch]
    onto: TreeBuilder


class Merger:
    """Merges trees of upstream's shape as if they lay under `prefix` in the fork's `outer` tree.

    Their true place matters to `.gitattributes`, to merge drivers and to git's messages.
    """

    def __init__(
        self,
        scratch: ScratchRepository,
        prefix: str,
        outer: TreeBuilder,
        local_attributes: Path,
        labels: tuple[str, str] = (FORK, UPSTREAM),
    ) -> None:
        """`labels` name the tree and the patch."""
        self._scratch = scratch
        self._labels = labels
        self._prefix = prefix
        self._outer = outer
        self._above_prefix = ["", *directories_of(prefix)] if prefix else []
        self._attributes: dict[str, Entry | None] = {}
        self._merged_files: dict[FileMerge, tuple[Entry | None, Conflict | None]] = {}
        self._is_plain: dict[str, bool] = {}
        self._moves: dict[str, str | None] = {}
        if local_attributes.is_file():
            shutil.copy(local_attributes, scratch.git_dir / "info/attributes")

    @cached_property
    def settings(self) -> str:
        """A name for all that decides a merge, apart from the three trees."""
        scratch = self._scratch
        outer = [self._outer.file(under(one, ".gitattributes")) for one in self._above_prefix]
        files = scratch.git_dir / "info/attributes", user_attributes(scratch.settings)
        texts = [file.read_bytes() if file.is_file() else b"" for file in files]
        return digest([git_version(), scratch.settings, self._prefix, outer, texts])[:16]

    def merge(self, patch: Patch, onto: TreeBuilder) -> Merge:
        """Merge a patch onto a tree, which itself stays as it is."""
        routes, rest = routes_of(patch, onto), Merge()
        results = self.merge_files(routes.file_merges, patch.source, onto)
        if paths := routes.in_whole_trees:
            question = f"trees {patch.before} {onto.write()} {patch.after} {paths}"
            if not (known := self._recall({patch: question}).get(patch)):
                known = self._merge_whole_trees(part_of(self._scratch, patch, set(paths)), onto)
                self._remember(question, known)
            rest = known
        merged = {c.path: entry for c, (entry, _) in results.items() if entry != c.ours}
        conflicts = [*filter(None, (conflict for _, conflict in results.values())), *rest.conflicts]
        return Merge({**routes.spliced, **merged, **rest.edits}, _in_order(conflicts))

    def merge_in_series(self, patch: Patch, onto: TreeBuilder) -> Merge:
        """Merge one of many patches onto a tree that may have moved or deleted their files.

        git looks for a missing file among all the new ones, which is slow. So what it finds for the
        first patch that edits the file holds for the later patches too.
        """
        missing = [c for c in patch.changes if c.old and c.new and not onto.file(c.path)]
        # git tells a directory's move from the moves of its files, so it may have to see those.
        if not missing or _within_reach_of_renames(patch, onto):
            return self.merge(patch, onto)
        start, edits = TreeBuilder.before(self._scratch, patch), dict(patch.edits)
        deleted = []
        for path, old, _ in missing:
            if path not in self._moves:
                self._find_move(path, patch, onto)
            place = self._moves.get(path, path)
            if place is None and onto.has_room_for(path):
                deleted.append(Conflict(path, _DELETED, old, None, edits.pop(path)))
            elif place and onto.file(place) and place not in edits and start.has_room_for(place):
                start.apply({place: old, path: None})
                edits[place] = edits.pop(path)
        merge = self.merge(start.patch_to(edits), onto)
        kept = {conflict.path: conflict.theirs for conflict in deleted}
        return Merge({**merge.edits, **kept}, _in_order([*merge.conflicts, *deleted]))

    def find_deleted_files(self, patches: Sequence[Patch], onto: TreeBuilder) -> None:
        """Find in one search the patches' files that a tree has deleted, for `merge_in_series`."""
        first = {
            change.path: (change, patch) for patch in patches[::-1] for change in patch.changes
        }
        missing = {
            path: (patch, old.id)
            for (path, old, new), patch in first.values()
            if old and old.is_regular_file and new and not onto.file(path)
        }
        lost = without_lookalikes(self._scratch, missing.values(), onto)
        self._moves |= {path: None for path, (_, blob) in missing.items() if blob in lost}

    def _find_move(self, path: str, patch: Patch, onto: TreeBuilder) -> None:
        """Note where a tree has moved a file, or that it has deleted it, if a merge shows that."""
        merge = self.merge(part_of(self._scratch, patch, [path]), onto)
        places = {*merge.edits, *(conflict.path for conflict in merge.conflicts)}
        if [(conflict.path, conflict.kind) for conflict in merge.conflicts] == [(path, _DELETED)]:
            self._moves[path] = None
        elif len(places) == 1:
            self._moves[path] = places.pop()

    def apply(self, patches: Iterable[Patch], onto: TreeBuilder) -> set[str]:
        """Edit `onto`, but for the paths that conflict. Returns those."""
        stuck: set[str] = set()
        series = Series(list(patches), onto)
        self.prepare([series], past_conflicts=True)
        for patch in series.patches:
            merge = self.merge(patch, onto)
            stuck.update(conflict.path for conflict in merge.conflicts)
            onto.apply({path: new for path, new in merge.edits.items() if path not in stuck})
        return stuck

    def prepare(
        self,
        all_series: Sequence[Series],
        past_conflicts: bool = False,
        doubtful: Container[str] = (),
    ) -> None:
        """Merge ahead, with one process for the next edit to every file of every series.

        A conflict leaves a file as it is. So an edit need not wait for one that is likely to
        conflict, as those are that make the `doubtful` blobs. A wrong guess only costs time.
        """
        queues = defaultdict[tuple[int, str], deque[FileChange]](deque)
        for index, (patches, _) in enumerate(all_series):
            for change in (change for patch in patches for change in patch.changes):
                queues[index, change.path].append(change)
        if not queues:
            return
        ours = {(index, path): all_series[index].onto.file(path) for index, path in queues}
        patches, onto = next(series for series in all_series if series.patches)
        paths = {path for _, path in queues}
        if sum(map(len, queues.values())) > len(paths):
            plain = self.without_attributes(paths, onto)
            queues = defaultdict(deque, {key: q for key, q in queues.items() if key[1] in plain})
        while queues:
            wave = defaultdict[tuple[int, str], list[FileMerge]](list)
            for key, queue in queues.items():
                while queue and not file_merge_of(queue[0], ours[key]):
                    _, old, new = queue.popleft()
                    ours[key] = new if ours[key] == old else ours[key]
                for change in queue:
                    if found := file_merge_of(change, ours[key]):
                        wave[key].append(found)
                    if not (found and past_conflicts and found.theirs.id in doubtful):
                        break
            results = self.merge_files(list(chain(*wave.values())), patches[0].source, onto)
            for key, tried in wave.items():
                for entry, conflict in map(results.__getitem__, tried):
                    queues[key].popleft()
                    if not conflict:
                        ours[key] = entry
                        break
                    if not past_conflicts:
                        queues[key].clear()
            queues = defaultdict(deque, {key: queue for key, queue in queues.items() if queue})

    def without_attributes(self, paths: Collection[str], onto: TreeBuilder) -> set[str]:
        """The given paths whose merge no attribute has a say in. These merge in batches."""
        self._lay_out_attributes(paths, onto)
        if unknown := [path for path in paths if path not in self._is_plain]:
            places = {under(self._prefix, path): path for path in (*unknown, _alias(0))}
            git, command = self._scratch.git_reading(), ("check-attr", "-z", "--stdin")
            rows = fields(git.run(*command, *_ATTRIBUTES, stdin=nul_ended(places)))
            values = zip(rows[::3], rows[2::3], strict=True)
            special = {places[place] for place, value in values if value != "unspecified"}
            self._is_plain |= {path: special.isdisjoint((path, _alias(0))) for path in unknown}
        return {path for path in paths if self._is_plain[path]}

    def merge_files(
        self, file_merges: Sequence[FileMerge], source: Source, onto: TreeBuilder
    ) -> dict[FileMerge, tuple[Entry | None, Conflict | None]]:
        """Merge files in a batch, reusing cached merges. A path with attributes may occur once."""
        if file_merges:
            self._lay_out_attributes({one.path for one in file_merges}, onto)
        if todo := {one for one in file_merges if one not in self._merged_files}:
            plain = self.without_attributes({one.path for one in todo}, onto)
            questions = {one: f"{one.sides} {one.path}" for one in todo if one.path in plain}
            for one, merge in self._recall(questions).items():
                self._merged_files[one] = merge.edits[one.path], next(iter(merge.conflicts), None)
                todo.remove(one)
        if todo:
            self._scratch.need(blobs_of([s for c in todo for s in (c.base, c.theirs)]), source)
            self._scratch.need({c.ours.id for c in todo}, onto.source)
            self._merge_in_small_trees(todo, plain)
            for one in todo & questions.keys():
                entry, conflict = self._merged_files[one]
                conflicts = (conflict,) if conflict else ()
                self._remember(questions[one], Merge({one.path: entry}, conflicts))
        return {file_merge: self._merged_files[file_merge] for file_merge in file_merges}

    def _recall(self, questions: Mapping[T, str]) -> dict[T, Merge]:
        """The cached merges whose files are still there, if the scratch repository keeps merges."""
        scratch, found = self._scratch, {}
        keys = {item: self._key(q) for item, q in questions.items() if scratch.merges_directory}
        scratch.cache.load(keys.values())
        for item, key in keys.items():
            if answer := scratch.cache.get(key):
                edits, conflicts, made = json.loads(answer)
                entries = {path: entry_from_json(entry) for path, entry in edits.items()}
                stuck = (Conflict(p, k, *map(entry_from_json, sides)) for p, k, *sides in conflicts)
                found[item] = made, Merge(entries, tuple(stuck))
        gone = set(scratch.missing(blob for made, _ in found.values() for blob in made))
        return {item: merge for item, (made, merge) in found.items() if gone.isdisjoint(made)}

    def _remember(self, question: str, merge: Merge) -> None:
        if self._scratch.merges_directory:
            sides = [(c.path, entry) for c in merge.conflicts for entry in c.stages.values()]
            made = {blob: p for p, e in (*merge.edits.items(), *sides) for blob in blobs_of([e])}
            self._scratch.merged_files |= made
            answer = merge.edits, [list(vars(c).values()) for c in merge.conflicts], list(made)
            self._scratch.cache.put(self._key(question), json.dumps(answer).encode())

    def _key(self, question: str) -> str:
        asked = os.fsencode(f"{self.settings} {self._labels} {question}")
        return f"merged {hashlib.sha256(asked).hexdigest()[:32]}"

    def _merge_in_small_trees(self, file_merges: set[FileMerge], plain: set[str]) -> None:
        """Merge files in trees of their own, with a process for each core if there are many."""
        # Without attributes its name does not matter, so a file's versions can coexist,
        # and no directories need be written.
        ordered = sorted(file_merges, key=lambda one: (one.path, one.sides))
        groups = [
            {_alias(n) if one.path in plain else one.path: one for n, one in enumerate(batch)}
            for batch in for_each_core(ordered)
        ]
        empty = TreeBuilder(self._scratch, EMPTY_TREE, self._outer.source)
        trees = [
            [
                empty.copy().apply({n: getattr(one, side) for n, one in named.items()}).write()
                for side in ("base", "ours", "theirs")
            ]
            for named in groups
        ]
        for named, (tree, conflicts) in zip(groups, self._merge_trees(trees), strict=True):
            result = TreeBuilder(self._scratch, tree, empty.source)
            by_name = {conflict.path: conflict for conflict in conflicts}
            for name, one in named.items():
                conflict = replace(by_name[name], path=one.path) if name in by_name else None
                self._merged_files[one] = result.file(name), conflict

    def _merge_whole_trees(self, patch: Patch, onto: TreeBuilder) -> Merge:
        scratch, ours = self._scratch, onto.write()
        scratch.need(patch.blobs | self._blobs_of_vanished_directories(patch, onto), patch.source)
        scratch.need(blobs_of([onto.file(path) for path in patch.paths]), onto.source)
        self._lay_out_attributes(patch.paths, onto)
        while True:
            try:
                [(tree, conflicts)] = self._merge_trees([(patch.before, ours, patch.after)])
            except GitError:
                if not self._fetch_rename_targets(patch, onto):
                    raise
                continue
            edits = scratch.diff(ours, tree, patch.source).edits
            # A rename can carry the change into a directory that has attributes of its own.
            if not self._lay_out_attributes([*edits, *(c.path for c in conflicts)], onto):
                return Merge(edits, conflicts)

    def _blobs_of_vanished_directories(self, patch: Patch, onto: TreeBuilder) -> set[ObjectId]:
        """What git reads to learn where a directory went when the patch adds a file to it."""
        parents = {path.rpartition("/")[0] for path, old, _ in patch.changes if old is None}
        return {
            blob
            for directory in parents
            if directory and not onto.has_directory(directory)
            for blob in self._scratch.blobs_under(self._scratch.tree_of(patch.before, directory))
        }

    def _fetch_rename_targets(self, patch: Patch, onto: TreeBuilder) -> bool:
        """Fetch the files that only a blobless `onto` has. False if none was missing."""
        drift = self._scratch.diff(patch.before, onto.write(), onto.source)
        added = blobs_of([new for _, old, new in drift.changes if old is None])
        fetched = self._scratch.need(added, onto.source)
        return self._scratch.missing(fetched) != fetched

    def _lay_out_attributes(self, paths: Iterable[str], onto: TreeBuilder) -> bool:
        """Put the `.gitattributes` above `paths` where git reads them. True if any changed."""
        inner = {"", *(directory for path in paths for directory in directories_of(path))}
        changed = False
        sides = (self._outer, "", self._above_prefix), (onto, self._prefix, inner)
        for tree, prefix, directories in sides:
            for directory in directories:
                name = under(directory, ".gitattributes")
                entry, place = tree.file(name), under(prefix, name)
                if self._attributes.get(place) != entry:
                    self._attributes[place], changed = entry, True
                    self._scratch.need(blobs_of([entry]), tree.source)
                    file = self._scratch.work_tree / place
                    file.parent.mkdir(parents=True, exist_ok=True)
                    text = self._scratch.read(entry.id) if entry and entry.is_regular_file else b""
                    file.write_bytes(text)
        if changed:
            self._merged_files.clear()
            self._is_plain.clear()
        return changed

    def _merge_trees(
        self, merges: Sequence[Sequence[ObjectId]]
    ) -> Iterator[tuple[ObjectId, tuple[Conflict, ...]]]:
        """Run some merges at once. Each is given as its base, our tree and their tree."""
        scratch, places = self._scratch, []
        for number, (base, *sides) in enumerate(merges):
            # git 2.39 has no --merge-base, so three throwaway commits say what the base is.
            parent = f"parent {self._throwaway_commit(base, '')}\n"
            commits = (self._throwaway_commit(side, parent) for side in sides)
            places.append(scratch.with_branches(number, zip(self._labels, commits, strict=True)))
        git, options = scratch.git_reading(), merge_tree_options(scratch.settings)
        argv = ("merge-tree", "--write-tree", "-z", *options, *self._labels)
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(lambda place: git.attempt(*argv, env=place), places))
        for finished in results:
            if finished.status not in (0, 1) or not finished.stdout or "error: " in finished.stderr:
                raise GitError("merge-tree", finished.stderr)
            output = iter(fields(finished.stdout))
            tree = scratch.tree_of(ObjectId(next(output)), self._prefix)
            yield tree, self._conflicts(output) if finished.status else ()

    def _throwaway_commit(self, tree: ObjectId, parent: str) -> ObjectId:
        for name in reversed(self._prefix.split("/") if self._prefix else []):
            tree = self._scratch.write("tree", tree_row(os.fsencode(name), Entry(TREE_MODE, tree)))
        nobody = "syncer <syncer@invalid> 0 +0000"
        text = f"tree {tree}\n{parent}author {nobody}\ncommitter {nobody}\n\n"
        return self._scratch.write("commit", text.encode())

    def _conflicts(self, output: Iterator[str]) -> tuple[Conflict, ...]:
        stages: dict[str, dict[str, Entry]] = {}
        for row in iter(output.__next__, ""):
            details, _, path = row.partition("\t")
            mode, blob, stage = details.split()
            stages.setdefault(path, {})[stage] = Entry(mode, ObjectId(blob))
        kinds: dict[str, str] = {}
        for count in output:
            if not count.isdigit():  # git's advice about submodules follows the records
                break
            paths = [next(output) for _ in range(int(count))]
            _, message = next(output), next(output)
            if message.startswith("CONFLICT ("):
                kind = message.removeprefix("CONFLICT (").partition(")")[0]
                kinds.update(dict.fromkeys(paths, kind))
        # A conflict about a whole directory leaves no file unmerged.
        stages = stages or {path: {} for path in kinds}
        return tuple(
            Conflict(
                path.removeprefix(f"{self._prefix}/"),
                kinds.get(path, "content"),
                *(sides.get(stage) for stage in "123"),
            )
            for path, sides in stages.items()
        )


def _in_order(conflicts: Sequence[Conflict]) -> tuple[Conflict, ...]:
    """Conflicts as git lists them. One about a whole directory shows only if no file has any."""
    listed = [conflict for conflict in conflicts if conflict.stages] or conflicts
    return tuple(sorted(listed, key=lambda conflict: os.fsencode(conflict.path)))


def _alias(number: int) -> str:
    return f"file-{number:06}"


def routes_of(patch: Patch, onto: TreeBuilder) -> MergeRoutes:
    """Sort a patch's files by the route that each takes onto a tree."""
    routes = MergeRoutes({}, [], [])
    may_rename = len({change.old is None for change in patch.added_or_deleted}) == 2
    in_reach = _within_reach_of_renames(patch, onto)
    for path, old, new in patch.changes:
        ours = onto.file(path)
        is_in_place = new is not None and (old is not None or not may_rename)
        if ours == old and path not in in_reach:
            routes.spliced[path] = new
        elif not (is_in_place and ours and new):
            routes.in_whole_trees.append(path)
        elif ours == new:
            continue
        elif all(side.is_regular_file for side in filter(None, (old, ours, new))):
            routes.file_merges.append(FileMerge(path, old, ours, new))
        else:
            routes.in_whole_trees.append(path)
    if not routes.in_whole_trees:
        return routes
    # Any added or deleted file may be the other end of a rename, or be in its way.
    together = {*routes.in_whole_trees, *(change.path for change in patch.added_or_deleted)}
    return MergeRoutes(
        {path: new for path, new in routes.spliced.items() if path not in together},
        [one for one in routes.file_merges if one.path not in together],
        sorted(together),
    )


def file_merge_of(change: FileChange, ours: Entry | None) -> FileMerge | None:
    """The merge that a change needs, if it edits a regular file that our side has edited too."""
    path, old, new = change
    if not (old and ours and new) or ours in (old, new):
        return None
    regular = old.is_regular_file and ours.is_regular_file and new.is_regular_file
    return FileMerge(path, old, ours, new) if regular else None


def _within_reach_of_renames(patch: Patch, onto: TreeBuilder) -> set[str]:
    """The added and deleted paths that a rename may reach, even if a tree has left them alone.

    git pairs only deleted paths with added ones, and takes a directory for renamed only when it is
    gone from one side. Such a rename takes along what the other side has added there.
    """
    gone = patch.gone_directories
    inside = (under(directory, name) for directory in gone for name in onto.names_in(directory))
    has_strays = any(path not in patch.paths and path not in gone for path in inside)

    def is_safe(path: str, old: Entry | None) -> bool:
        if old:
            return not (has_strays and path.rpartition("/")[0] in gone)
        return not onto.has_directory(path) and all(
            onto.has_directory(directory)
            or (directory in patch.new_directories and onto.file(directory) is None)
            for directory in directories_of(path)
        )

    return {path for path, old, _ in patch.added_or_deleted if not is_safe(path, old)}
