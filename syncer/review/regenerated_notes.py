"""What a PR says of regenerated tests: which they are, and how they differ from upstream's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from syncer import markup
from syncer.bump.audit import BumpAudit
from syncer.fork import trailers
from syncer.fork.session import Session
from syncer.git.diffs import diff_text
from syncer.git.objects import EMPTY_TREE, Entry, short
from syncer.git.tree_builder import TreeBuilder
from syncer.phrases import count, listing
from syncer.review.commit_range import BranchCommit
from syncer.validate.validators.lit.test_file import label_in

_DIFF_LINES, _LINE_LENGTH = 40, 200


@dataclass(frozen=True)
class RegeneratedTest:
    """Both texts are Markdown."""

    summary: str
    diff: str


def regenerated_tests(
    session: Session, commits: Sequence[BranchCommit], audit: BumpAudit | None
) -> Iterator[RegeneratedTest]:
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


def _compared(session: Session, name: str, theirs: Entry, ours: Entry) -> RegeneratedTest:
    scratch, repo = session.scratch, session.fork.repo
    if ours.id == theirs.id:
        return RegeneratedTest(f"{name} is the same as upstream's.", "")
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
    shown = [row[:_LINE_LENGTH] for row in rows[:_DIFF_LINES]]
    shown += [f"[{len(rows) - len(shown)} more lines]"] if rows[len(shown) :] else []
    return RegeneratedTest(" ".join(sentences), markup.block("\n".join(shown)))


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
