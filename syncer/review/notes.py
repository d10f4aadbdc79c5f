"""The notes in a PR: what a bump did, how picks differ from upstream's, and what went unchecked.

Every text here is Markdown that is safe to show.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from syncer import markup
from syncer.bump.audit import BumpAudit, PatchOutcome
from syncer.bump.obsolete import drop_advice
from syncer.fork import trailers
from syncer.fork.session import Session
from syncer.git.diffs import diff_text
from syncer.git.objects import EMPTY_TREE, Entry, ObjectId, Patch, short
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.review.commit_range import BranchCommit
from syncer.review.evidence import ValidationEvidence
from syncer.validate.results import changed_kernels_words
from syncer.validate.store.statuses import masked
from syncer.validate.validators.lit.test_file import label_in

# A link through this host leaves no backlink on upstream's PR.
SITE = "https://redirect.github.com"
LONGEST_SUBJECT = 200

_HEADINGS = {
    "left out": "Left out by hand, though the new base lacks them",
    "refreshed": "Refreshed by hand",
    "dropped": "Dropped",
    "kept": "Kept",
}


@dataclass(frozen=True)
class BumpNotes:
    """The values that a bump gives the PR's template."""

    headline: str
    """Plain text, for the title."""
    range: str
    patches: dict[str, list[str]]
    """By heading, without the headings that have none."""
    later_reverts: list[str]
    moves: bool = True
    """False if only the patches change."""

    @property
    def longest_list(self) -> int:
        return max(map(len, (self.later_reverts, *self.patches.values())))

    def cut_to(self, most: int) -> "BumpNotes":
        def cut(rows: list[str]) -> list[str]:
            return rows[:most] + [f"and {len(rows) - most} more"] * (len(rows) > most)

        patches = {heading: cut(rows) for heading, rows in self.patches.items()}
        return replace(self, patches=patches, later_reverts=cut(self.later_reverts))


def bump_notes(audit: BumpAudit) -> BumpNotes:
    repo, old, new = audit.rebase.state.session.fork.base_repo, audit.old, audit.new
    across = "the comparison" if audit.commits is None else count(audit.commits, "commit")
    link = markup.link(across, f"{SITE}/{repo}/compare/{old}...{new}")
    commit_range = f"from {markup.code(short(old))} to {markup.code(short(new))}"
    patches = {
        heading: rows
        for result, heading in _HEADINGS.items()
        if (rows := [_row(audit, one) for one in audit.outcomes if one.result == result])
    }
    if returning := [commit_name(one.id, one.subject) for one in audit.rebase.returning]:
        patches["Back with the new base, though they had been taken out"] = returning
    later = [
        f"{commit_name(one.commit, one.subject)}, in {markup.code(short(one.revert))}"
        for one in audit.later_reverts
    ]
    commit_range += f" of {markup.code(repo)}"
    if audit.goes_back:
        return BumpNotes(
            f"Move {repo} back to {short(new)}", f"back {commit_range}", patches, later
        )
    if old == new:
        headline = f"Change the patches on {repo} {short(new)}"
        return BumpNotes(headline, commit_range, patches, later, moves=False)
    return BumpNotes(f"Bump {repo} to {short(new)}", f"{commit_range}: {link}", patches, later)


def _row(audit: BumpAudit, outcome: PatchOutcome) -> str:
    action = outcome.action
    if action.kind == "unexplained":
        return f"The differences that no commit explained, in {count(len(action.paths), 'file')}"
    now = outcome.now and outcome.now.id != action.commit.id and markup.code(short(outcome.now.id))
    reason = action.reason.replace(drop_advice(action.commit.id), "")
    file = audit.rebase.state.session.fork.layout.patch_file(action.commit.id)
    notes = [markup.prose(reason), now and not file and f"now {now}"]
    note = "; ".join(text for text in notes if text)
    name = markup.code(file) if file else commit_name(action.commit.id, action.commit.subject)
    return name + (f" ({note})" if note else "")


def commit_name(commit: str, subject: str) -> str:
    """A commit's short id and its subject."""
    return f"{markup.code(short(commit))} {markup.prose(subject[:LONGEST_SUBJECT])}"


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


_MOST_NAMES = 20


def unchecked_notes(evidence: ValidationEvidence, name_cases: bool = True) -> list[str]:
    """List the excused failures and unchecked files. Only this machine can name the cases."""
    records, changes = evidence.local.values(), evidence.recall.changes
    notes = []
    if compared := [record.changed_kernels for record in records if record.changed_kernels]:
        changed, total = map(sum, zip(*compared, strict=True))
        notes.append(changed_kernels_words(changed, total))
    if absent := evidence.left_for_elsewhere:
        notes.append(f"Left to run, since it could not be built there: {_names(absent)}.")
    if number := max((record.unchecked for record in records), default=0):
        paths = {p for record in records for p in masked(record.unchecked_mask, changes.files)}
        if sources := [path for path in changes.sources if path in paths]:
            notes.append(f"Changed source that no local validator built: {_names(sources)}.")
        if tests := [path for path in changes.tests if path in paths]:
            notes.append(f"Tests that did not run, or are marked XFAIL: {_names(tests)}.")
        if opaque := [v.name for v in evidence.recall.validators if v.is_opaque]:
            notes.append(f"What {_names(opaque)} builds or runs is not known, and may cover those.")
        if not paths:
            notes.append(
                f"Not built or run: {count(number, 'changed file')}, which the report names."
            )
    if partly := [result for result in evidence.here if result.unchecked and name_cases]:
        gpus = list(dict.fromkeys(str(result.arch) for result in partly))
        notes.append(
            f"Compiled, but with waits and hazards unchecked, on {listing(gpus, 10)}: "
            f"{_names(dict.fromkeys(result.case for result in partly))}."
        )
    if gpus := [gpu for gpu, record in evidence.local.items() if record.inherited]:
        cases = dict.fromkeys(r.case for r in evidence.here if r.inherited and name_cases)
        notes.append(
            "Inherited failures, which are the same without these commits and count as no pass, "
            f"on {listing(gpus, 10)}{f': {_names(cases)}' if cases else ''}."
        )
    return notes


def _names(names: Iterable[str]) -> str:
    return listing((markup.code(name[:300]) for name in names), _MOST_NAMES)
