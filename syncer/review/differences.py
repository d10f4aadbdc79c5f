"""How a PR's adapted picks and regenerated tests differ from upstream's, for the reviewer."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from syncer import markup
from syncer.bump.audit import BumpAudit
from syncer.fork import trailers
from syncer.fork.session import Session
from syncer.git.diffs import diff_text
from syncer.git.objects import EMPTY_TREE, Entry, ObjectId, Patch, short
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.review.commit_range import BranchCommit
from syncer.validate.validators.lit.test_file import label_in

_DIFF_LINES, _RANGE_DIFF_LINES, _LINE_LENGTH = 40, 200, 200


@dataclass(frozen=True)
class Comparison:
    """A sentence about one difference from upstream, and its diff. Both are Markdown."""

    summary: str
    diff: str


def adapted_picks(
    session: Session, picks: Sequence[BranchCommit], undeclared: Collection[ObjectId]
) -> Iterator[Comparison]:
    """Compare each pick that someone adapted with upstream's commit, as `git range-diff` does.

    `undeclared` are the picks that differ from upstream's and have no trailer that says so.
    """
    scratch = session.scratch
    for pick in picks:
        commit, sources = pick.commit, pick.sources
        declared = (trailers.declared(commit.message, verb) for verb in ("resolved", "edited"))
        if not (any(declared) or commit.id in undeclared):
            continue
        if len(sources) != 1 or scratch.missing(sources):
            continue
        before, after = pick.source_trees
        ours = scratch.diff(before.write(), after.write(), after.source)
        theirs = session.patches.patch(sources[0])
        # The PR tells of these files elsewhere.
        excluded = Globs(trailers.declared(commit.message, "excluded"), session.fork.prefix)
        regenerated = trailers.declared(commit.message, "regenerated")
        paths = {p for p in ours.paths | theirs.paths if p not in excluded and p not in regenerated}
        rows = _range_diff(scratch, part_of(scratch, theirs, paths), part_of(scratch, ours, paths))
        summary = (
            f"{markup.code(short(commit.id))} against upstream's {markup.code(short(sources[0]))}. "
            "In the first column, `-` marks a line of upstream's patch, and `+` one of the fork's."
        )
        if rows:
            yield Comparison(summary, _excerpt(rows, _RANGE_DIFF_LINES))


def _range_diff(scratch: ScratchRepository, theirs: Patch, ours: Patch) -> list[str]:
    """The diff of two patches. As commits of their own, they differ in no message or prefix."""

    def commit(tree: ObjectId, parent: str) -> ObjectId:
        nobody = "syncer <syncer@invalid> 0 +0000"
        text = f"tree {tree}\n{parent}author {nobody}\ncommitter {nobody}\n\nThe change\n"
        return scratch.write("commit", text.encode())

    ranges = []
    for patch in (theirs, ours):
        scratch.need(patch.blobs, patch.source)
        parent = commit(patch.before, "")
        child = commit(patch.after, f"parent {parent}\n")
        ranges.append(f"{parent}..{child}")
    # git would not pair two patches that differ much.
    output = scratch.git.run("range-diff", "--no-color", "--creation-factor=100000", *ranges)
    return [row.removeprefix("    ") for row in output.decode(errors="replace").splitlines()[1:]]


def regenerated_tests(
    session: Session, commits: Sequence[BranchCommit], audit: BumpAudit | None
) -> Iterator[Comparison]:
    for branch_commit in commits:
        commit = branch_commit.commit
        carried = audit.original_of(commit) if audit else None
        paths = trailers.declared(commit.message, "regenerated")
        for path in paths:
            before, after = branch_commit.source_trees
            ours = after.file(path)
            # In a bump, upstream's test is the one that the patch was applied to.
            theirs = before.file(path) if carried else _upstreams(session, branch_commit, path)
            if ours and theirs:
                session.scratch.need([ours.id, theirs.id], after.source)
                name = f"{markup.code(path)} in {markup.code(short(commit.id))}"
                yield _compared(session, name, theirs, ours)


def _upstreams(session: Session, branch_commit: BranchCommit, path: str) -> Entry | None:
    for source in branch_commit.sources:
        if not session.scratch.missing([source]):
            entry = session.patches.patch(source).edits.get(path)
            session.scratch.need([entry.id] if entry else [], session.upstream.mirror)
            return entry
    return None


def _compared(session: Session, name: str, theirs: Entry, ours: Entry) -> Comparison:
    scratch, repo = session.scratch, session.fork.repo
    if ours.id == theirs.id:
        return Comparison(f"{name} is the same as upstream's.", "")
    trees = (
        TreeBuilder(scratch, EMPTY_TREE, repo).apply({"test": e}).write() for e in (theirs, ours)
    )
    diff = diff_text(scratch, scratch.diff(next(trees), next(trees), repo)).decode(errors="replace")
    rows = diff[diff.find("\n@@") + 1 :].splitlines()
    added, removed = (sum(row.startswith(sign) for row in rows) for sign in "+-")
    old, new = (_checks_by_function(scratch.read(e.id)) for e in (theirs, ours))
    groups = {
        "Its checks differ in": [f for f in new if f in old and old[f] != new[f]],
        "Only the fork has": [f for f in new if f not in old],
        "Only upstream has": [f for f in old if f not in new],
    }
    sentences = [f"{name} adds {count(added, 'line')} to upstream's, and removes {removed}."]
    sentences += (f"{w} {listing(map(markup.code, f), 10)}." for w, f in groups.items() if f)
    return Comparison(" ".join(sentences), _excerpt(rows, _DIFF_LINES))


def _excerpt(rows: Sequence[str], most: int) -> str:
    shown = [row[:_LINE_LENGTH] for row in rows[:most]]
    shown += [f"[{len(rows) - len(shown)} more lines]"] if rows[len(shown) :] else []
    return markup.block("\n".join(shown))


def _checks_by_function(content: bytes) -> dict[str, list[str]]:
    """The comment lines from each LABEL to the next line of code."""
    checks: dict[str, list[str]] = {}
    current: list[str] = []
    for line in content.decode(errors="replace").splitlines():
        if not line.lstrip().startswith((";", "#", "//")):
            current = []
            continue
        if label := label_in(line):
            current = checks.setdefault(label[1], [])
        current.append(line)
    return checks
