"""Deciding what to do with each upstream commit. Nothing here writes to the fork."""

import hashlib
import logging
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from syncer.fork.base import Base, find_base
from syncer.fork.presence import Finding, Holding, Presence, Wanted
from syncer.fork.workspace import Workspace
from syncer.git.draft import Draft
from syncer.git.lines import undoes
from syncer.git.merge import Conflict, Merge
from syncer.git.objects import ObjectId, Patch, blobs_of, directories_of
from syncer.github.client import GitHub
from syncer.phrases import count, listing
from syncer.pick.globs import Globs
from syncer.pick.plan import APPLIES_CLEANLY, Action, Options, Original, Plan, Step
from syncer.upstream.refs import Ref
from syncer.upstream.resolve import Resolver, Target

log = logging.getLogger(__name__)

_LONGEST_NAME = 40


def default_branch(refs: Sequence[Ref]) -> str:
    """A name that depends on the REFs, but not on their order or spelling."""
    names = sorted({re.sub(r"\W+", "-", str(ref).replace("..", "-to-")) for ref in refs})
    name = "-".join(names)
    if len(name) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
        name = f"{names[0][:_LONGEST_NAME]}-{digest}"
    return f"syncer/pick-{name}"


def plan_refs(
    space: Workspace, refs: Sequence[Ref], branch: str, onto: str | None, options: Options
) -> Plan:
    fork = space.fork
    fork.repo.check_branch_name(branch)
    tip = fork.repo.branch_tip(branch)
    pushed = fork.repo.resolve(f"refs/remotes/{fork.repo.home_remote}/{branch}")
    start = tip or (None if onto else pushed) or fork.commit(onto or fork.config.fork.branch)
    if tip and onto and not fork.repo.is_ancestor(fork.commit(onto), tip):
        log.warning("%s exists and does not hold %s. It is extended as it is.", branch, onto)
    base = find_base(space, start)
    upstream = fork.config.upstream
    github = None if fork.repo.offline else GitHub(upstream.repo)
    targets = Resolver(space.upstream, upstream.branch, space.store, github, base.time).resolve(
        refs
    )
    steps = _Planner(space, base, start, options).steps(targets)
    for glob in options.exclude:
        if not any(glob in step.excluded for step in steps):
            log.warning("--exclude '%s' leaves nothing out of these commits.", glob)
    return Plan(branch, start, tip is not None, options, steps)


def plan_targets(
    space: Workspace, targets: Sequence[Target], start: ObjectId, options: Options
) -> tuple[Step, ...]:
    """Plan commits that are already resolved, even if the cache has been deleted since."""
    if not targets:
        return ()
    base = find_base(space, start)
    space.upstream.mirror.fetch_commits(target.commit for target in targets)
    return _Planner(space, base, start, options).steps(targets)


class _Planner:
    def __init__(self, space: Workspace, base: Base, start: ObjectId, options: Options) -> None:
        self._space = space
        self._options = options
        self._base = base.draft(space.store)
        self._tree = space.copy_in(start)
        self._applied: list[Patch] = []
        self._merger = space.merger(start)
        self._presence = Presence(space, base, start, self._merger)
        self._exclude = Globs(options.exclude, space.fork.prefix)
        self._tests = Globs(space.fork.config.pick.tests, space.fork.prefix)

    def steps(self, targets: Sequence[Target]) -> tuple[Step, ...]:
        ids = [target.commit for target in targets]
        known = self._space.patches
        known.load(ids, "picks")
        wanted = [
            Wanted(known.commit(t.commit), self._without_excluded(known.patch(t.commit)), t.pr)
            for t in targets
        ]
        self._prefetch([item.patch for item in wanted])
        self._merger.prepare([item.patch for item in wanted], self._tree)
        steps = []
        for index, (target, item) in enumerate(zip(targets, wanted, strict=True)):
            original = Original(
                target, item.commit.subject, item.commit.message, item.commit.author
            )
            globs = filter(None, map(self._exclude.first_match, known.patch(target.commit).paths))
            step = Step(original, Action.SKIP, excluded=tuple(sorted(set(globs))))
            steps.append(self._decide(step, item, wanted[index + 1 :]))
        return tuple(steps)

    def _decide(self, step: Step, wanted: Wanted, later: Sequence[Wanted]) -> Step:
        target, patch = step.original.target, wanted.patch
        if not patch.changes:
            empty = "all of its paths are excluded" if step.excluded else "it is an empty commit"
            return replace(step, reason=empty)
        merge = self._merger.merge(patch, self._tree)
        if merge.changes_nothing:
            return replace(step, reason=self._presence.explain(wanted).reason)
        finding = self._presence.find(wanted)
        if finding.present and self._was_just_undone(patch):
            finding = Finding(Holding.UNDONE, "an earlier step undoes it")
        if finding.present:
            return replace(step, reason=finding.reason)
        if replaced := self._presence.replaced_by(wanted, later):
            return replace(step, reason=replaced)
        if refusal := self._refusal(target, patch, merge):
            return replace(step, action=Action.REFUSE, reason=refusal)
        if merge.conflicts:
            # The later steps are predicted as if this one were skipped.
            return replace(
                step,
                action=Action.CONFLICT,
                reason=self._describe(merge.conflicts),
                edits=merge.edits,
                conflicts=merge.conflicts,
            )
        self._tree.apply(merge.edits)
        self._applied.append(patch)
        left_out = step.excluded and f"without {listing(step.excluded)}"
        notes = "; ".join(note for note in (finding.reason, target.unmerged, left_out) if note)
        return replace(step, action=Action.PICK, reason=notes or APPLIES_CLEANLY, edits=merge.edits)

    def _refusal(self, target: Target, patch: Patch, merge: Merge) -> str | None:
        if target.unmerged and not self._options.allow_open:
            return f"{target.unmerged}. Pass --allow-open to pick it anyway"
        conflicted = {conflict.path for conflict in merge.conflicts}
        removed = set()
        for path, old, _ in patch.changes:
            if old is None and merge.edits.get(path) and path not in conflicted:
                gone = [d for d in directories_of(path) if self._fork_removed(d, patch)]
                removed.update(gone[-1:])
        if not removed:
            return None
        flags = " ".join(f"--exclude {shlex.quote(directory)}" for directory in sorted(removed))
        return f"it adds files to {listing(sorted(removed))}, which the fork removed. Pass {flags}"

    def _fork_removed(self, directory: str, patch: Patch) -> bool:
        return (
            not self._tree.has_directory(directory)
            and directory not in patch.new_directories
            and self._base.has_directory(directory)
        )

    def _describe(self, conflicts: Sequence[Conflict]) -> str:
        tests = [conflict.path for conflict in conflicts if conflict.path in self._tests]
        sources = [conflict.path for conflict in conflicts if conflict.path not in tests]
        if not sources:
            return f"conflicts in tests only: {listing(tests, 3)}"
        also = f", and in {count(len(tests), 'test')}" if tests else ""
        return f"conflicts in source: {listing(sources, 3)}{also}"

    def _was_just_undone(self, patch: Patch) -> bool:
        """What the fork had at the start, a revert earlier in this plan may take away."""
        touching = [other for other in self._applied if not other.paths.isdisjoint(patch.paths)]
        return bool(touching) and (
            self._merger.is_missing_from(patch, self._tree)
            or any(undoes(self._space.store, other, patch, "") for other in touching)
        )

    def _without_excluded(self, patch: Patch) -> Patch:
        kept = {path: new for path, _, new in patch.changes if path not in self._exclude}
        if len(kept) == len(patch.changes):
            return patch
        names = {
            path.rpartition("/")[2]
            for path, old, _ in patch.changes
            if not old and path not in kept
        }
        if moved := [
            path for path, new in kept.items() if not new and path.rpartition("/")[2] in names
        ]:
            log.warning("Moving %s to an excluded place amounts to deleting it.", listing(moved))
        store = self._space.store
        after = Draft(store, patch.before, patch.source).apply(kept).write()
        return store.diff(patch.before, after, patch.source)

    def _prefetch(self, patches: Sequence[Patch]) -> None:
        """One request to each side, instead of one for each merge."""
        store, repo = self._space.store, self._space.fork.repo
        store.need({blob for patch in patches for blob in patch.blobs}, self._space.upstream.mirror)
        if repo.partial_filter:
            paths = {path for patch in patches for path in patch.paths}
            store.need(blobs_of([self._tree.file(path) for path in paths]), repo)
