"""What a PR has to say about its branch. Every text here is Markdown, and safe to show."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from syncer import markup
from syncer.config.tables import TrackTable
from syncer.fork import trailers
from syncer.fork.patch_stack import identity
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.phrases import count, listing
from syncer.pick.plan import grouped
from syncer.pick.selection import missing_fixes
from syncer.review.commit_range import BranchCommit, CommitRange
from syncer.review.evidence import LOCAL, ValidationEvidence
from syncer.review.notes import (
    LONGEST_SUBJECT,
    SITE,
    BumpNotes,
    Comparison,
    adapted_picks,
    bump_notes,
    commit_name,
    regenerated_tests,
    unchecked_notes,
)
from syncer.review.rules import Violation
from syncer.track.lists import listed_ref
from syncer.upstream.refs import CommitRef, PullRef, Ref
from syncer.validate.results import Result, Status, Verdict

_ISSUE = re.compile(r"(?:[\w.-]+/[\w.-]+)?#?\d{1,9}|https://[\w.-]+/[\w./-]+/issues/\d+", re.ASCII)
_OWN_NUMBER = re.compile(r"\s*\((?:[\w.-]+/[\w.-]+)?#\d+\)")
# What GitHub and git add to a squashed commit's message.
_CREDITS = re.compile(r"^(?:-{5,}|(?:Co-authored|Signed-off|Reviewed)-by: .*)$", re.I | re.M)
_NAMED_IN_TITLE = 12
_PAST = {"land": "landed", "revert": "reverted", "reland": "relanded"}


@dataclass(frozen=True)
class PickRow:
    """One pick in the PR's table."""

    pr: str
    commit: str
    subject: str
    chain: str
    needs: str
    description: str


@dataclass(frozen=True)
class Description:
    """The values that a branch gives the PR's template."""

    headline: str
    """Plain text, for the title."""
    motivation: list[str]
    picks: list[PickRow]
    differences: list[str]
    bump: BumpNotes | None = None
    is_upstreams: bool = True
    """False for a branch that only undoes workarounds, or backports the fork's own work."""
    regenerated: Sequence[Comparison] = ()
    pin: str = ""
    """Where to read the patches of a new pin, since the PR's own diff does not show them."""
    adapted: Sequence[Comparison] = ()
    missing_fixes: Sequence[str] = ()


class Describer:
    """Describes a branch. `state` is of a commit of the fork's branch, which lacks the picks."""

    def __init__(
        self, state: ForkState, commit_range: CommitRange, findings: Sequence[Violation]
    ) -> None:
        is_false = any(finding.rule == "sync" for finding in findings)
        self._audit = audit = None if is_false else commit_range.audit
        self._regenerated = list(regenerated_tests(state.session, commit_range.patches, audit))
        if audit:
            others = (
                m for m in commit_range.commits if not (m.sync or audit.original_of(m.commit))
            )
            commit_range = replace(commit_range, commits=tuple(others))
        self._state, self._commit_range, self._findings = state, commit_range, findings
        self._fork, graph = state.session.fork, state.session.upstream.graph
        self._repo = self._fork.config.upstream.repo
        self._landed = [source for source in commit_range.sources if source in graph]
        state.session.patches.load(self._landed)
        self._last_edits: dict[str, ObjectId] = {}
        self._chains = state.follow(self._landed)
        self._tracked = [(listed_ref(self._fork, "track", e.ref), e) for e in self._fork.tracked]

    def describe(self) -> Description:
        commits = self._commit_range.picks
        self._state.prepare_trials(self._landed)
        rows = [(one, s, self._pick(one, s)) for one in commits for s in one.sources]
        groups = grouped(rows, lambda row: row[1], lambda row: _purpose(row[0]))
        picks = []
        for (_, _, wanted), others in groups:
            picks += [wanted, *(self._grouped_row(row, one) for one, _, row in others)]
        reasons = [line for one in commits for line in self._motivation(one)]
        reasons += (line for one in commits for line in self._cured(one))
        reasons += (line for one in self._commit_range.patches for line in self._reverted(one))
        undone = [self._retired(one) for one in self._commit_range.commits]
        undeclared = {finding.commit for finding in self._findings if finding.rule == "differs"}
        bump = bump_notes(self._audit) if self._audit else None
        return Description(
            bump.headline if bump else self._headline([wanted[0] for wanted, _ in groups]),
            list(dict.fromkeys([*reasons, *filter(None, undone)])),
            picks,
            self._differences(),
            bump,
            bool(bump)
            or not (all(undone) or all(map(_is_own_backport, self._commit_range.commits))),
            self._regenerated,
            self._pin(),
            list(adapted_picks(self._state.session, commits, undeclared)),
            [self._fix_line(*fix) for fix in lacking_fixes(self._state, self._landed)],
        )

    def _fix_line(self, commit: ObjectId, relation: str) -> str:
        citations = self._chains.citations
        number, subject = citations.pr(commit), _OWN_NUMBER.sub("", citations.graph[commit].subject)
        return (
            f"{self._link(number, commit)}: {markup.prose(subject[:LONGEST_SUBJECT])} ({relation})"
        )

    def _pin(self) -> str:
        session, start, tip = self._state.session.for_bump, self._state.tip, self._commit_range.tip
        layout = session.fork.layout
        if not (layout.publishes_patches and layout.may_move_base(session, start, tip)):
            return ""
        pinned, base = layout.revision(session, tip), layout.find_base(session, tip)
        if not (commits := layout.own_commits(session, base, tip)):
            return ""
        patches = count(len(commits), "commit")
        if repo := layout.patches_repo():
            patches = markup.link(patches, f"{SITE}/{repo}/compare/{base.commit}...{pinned}")
        return (
            f"The new pin, {markup.code(short(pinned))}, is upstream's "
            f"{markup.code(short(base.commit))} and {patches} of the fork of LLVM."
        )

    def _cured(self, one: BranchCommit) -> Iterator[str]:
        """The cases that `find-fix` has shown a pick to cure."""
        if cases := trailers.cures(one.commit.message):
            name = self._link(self._pr(one), one.sources[-1])
            yield f"{name} cures {listing(map(markup.code, cases))}."

    def _reverted(self, one: BranchCommit) -> Iterator[str]:
        """What a commit of `syncer revert` undoes, and the reason in its message."""
        body = trailers.without_provenance(one.commit.message).split("\n\n")[2:]
        why = markup.prose(" ".join(part for part in body if not part.startswith("Signed-off-by")))
        for source in trailers.reverted(one.commit.message):
            yield f"This reverts upstream's {self._commit_link(source)}. {why}".strip()

    def _retired(self, one: BranchCommit) -> str | None:
        """Why a commit that undoes a tracked workaround does so."""
        names = [
            f"PR {self._pr_link(ref.number)}" if isinstance(ref, PullRef) else markup.code(str(ref))
            for ref, entry in self._tracked
            if entry.workaround and f"This reverts commit {entry.workaround}" in one.commit.message
        ]
        if not names:
            return None
        return (
            f"This undoes a workaround that waited for upstream's {listing(names)}. "
            "`syncer validate --against` shows what that changes."
        )

    def _headline(self, wanted: Sequence[BranchCommit]) -> str:
        """What was asked for, and how many commits come along."""
        others = (_purpose(one) for one in self._commit_range.picks if one not in wanted)
        roles = Counter(purpose.role for purpose in others if purpose)
        along = " and ".join(count(roles[role], role) for role in sorted(roles, reverse=True))
        title = self._title(wanted or self._commit_range.patches)
        return f"{title}, with {along}" if along else title

    def _title(self, commits: Sequence[BranchCommit]) -> str:
        names = list(dict.fromkeys(str(self._pr(m) or short(m.commit.id)) for m in commits))
        if len(names) > 1 and all(name.isdigit() for name in names):
            return f"Pick {self._repo} PRs {listing(names, _NAMED_IN_TITLE)}"
        more = f", and {count(len(names) - 1, 'more change')}" if names[1:] else ""
        return self._subject(commits[-1]) + more

    def _subject(self, one: BranchCommit) -> str:
        subject = one.commit.subject.removeprefix(self._fork.config.fork.subject_prefix)
        return _OWN_NUMBER.sub("", subject).strip()[:LONGEST_SUBJECT]

    def _pr(self, one: BranchCommit) -> int | None:
        return next(iter(trailers.pulls(one.commit.message, self._repo)), None)

    def _link(self, pr: int | None, commit: ObjectId) -> str:
        """A link to an upstream change: to its PR, or else to its commit."""
        return f"PR {self._pr_link(pr)}" if pr else self._commit_link(commit)

    def _pr_link(self, number: int) -> str:
        return markup.link(str(number), f"{SITE}/{self._repo}/pull/{number}")

    def _commit_link(self, commit: ObjectId) -> str:
        return markup.link(markup.code(commit[:10]), f"{SITE}/{self._repo}/commit/{commit}")

    def _pick(self, one: BranchCommit, source: ObjectId) -> PickRow:
        number, chain = self._pr(one), self._chains.holding(source)[0]
        story = ", ".join(f"{_PAST[role]} {self._commit_link(c)}" for c, role in chain.links)
        body = trailers.without_provenance(one.commit.message).partition("\n")[2]
        body = _CREDITS.sub("", body).strip()
        return PickRow(
            self._pr_link(number) if number else "",
            self._commit_link(source),
            markup.prose(self._subject(one)),
            story if chain.links[1:] else "",
            listing(map(self._commit_link, self._needs(source))),
            # As a quotation, none of its lines can pass for syncer's marker.
            "\n".join(f"> {row}" for row in markup.block(body).splitlines()) if body else "",
        )

    def _grouped_row(self, row: PickRow, one: BranchCommit) -> PickRow:
        """The row of a commit that comes along with the wanted one above it."""
        purpose = _purpose(one)
        assert purpose, "only a pick with a purpose is grouped under another"
        name = f", for {markup.code(purpose.name)}" if purpose.name else ""
        return replace(row, subject=f"↳ {purpose.role}{name}: {row.subject}")

    def _needs(self, source: ObjectId) -> list[ObjectId]:
        """The last earlier pick in each of its files, if it does not apply without them."""
        state = self._state
        paths = sorted(state.session.patches.patch(source).paths) if source in self._landed else []
        near = {path: self._last_edits[path] for path in paths if path in self._last_edits}
        self._last_edits |= dict.fromkeys(paths, source)
        is_alone = not near or (
            all(map(state.vendored_tree.file, near)) and state.applies([source])
        )
        return [] if is_alone else list(dict.fromkeys(near.values()))

    def _motivation(self, one: BranchCommit) -> list[str]:
        lines = []
        for source in one.sources:
            for chain in self._chains.holding(source):
                landing, is_landed = chain.commits[0], source in self._landed
                number = (self._chains.citations.pr(landing) if is_landed else None) or self._pr(
                    one
                )
                name = self._link(number, landing)
                if source not in chain.versions:
                    # A prerequisite may come into the branch together with its revert.
                    if not chain.live and chain.versions[-1] not in self._landed:
                        lines.append(f"Upstream has reverted {name}, which we hold.")
                    continue
                pulls = number, self._pr(one)
                named = (e for ref, e in self._tracked if _names(ref, pulls, chain.commits))
                lines += (f"{name}: {why}" for why in map(_why, named) if why)
        return lines

    def _differences(self) -> list[str]:
        lines = []
        for one in self._commit_range.patches:
            commit = one.commit
            name = commit_name(commit.id, self._subject(one))
            if declared := trailers.differences(commit.message) + trailers.credits(commit.message):
                lines.append(f"{name}: {markup.prose('; '.join(declared))}")
            if one.sources and (head := trailers.head(commit.message)):
                lines.append(f"{name}: picked before it landed, at {self._commit_link(head)}")
            if originals := trailers.backported_from(commit.message):
                lines.append(f"{name}: backported from the fork's {originals[-1]}")
            if self._audit and one.only_selects_source:
                continue
            if undone := trailers.reverted(commit.message):
                lines.append(f"{name}: undoes upstream's {listing(map(self._commit_link, undone))}")
            elif not one.sources and one.patch.changes:
                where = "the copy of upstream" if one.vendored else "the fork's own files"
                where = "LLVM's source" if one.is_pinned else where
                lines.append(f"{name}: not from upstream, and edits {where}")
        if self._audit and not self._fork.layout.commits_are_patches:
            tag = self._fork.config.fork.subject_prefix
            told = {identity(one.commit, tag) for one in self._commit_range.patches}
            lines += (
                f"{commit_name(c.id, c.subject)}: a new patch of LLVM"
                for c in self._audit.new_patches
                if identity(c, tag) not in told
            )
        lines += (f"Regenerated: {test.summary}" for test in self._regenerated)
        problems = (finding for finding in self._findings if not finding.is_warning)
        return lines + [
            f"{markup.code(short(f.commit))}: {markup.prose(f.message)}" for f in problems
        ]


def lacking_fixes(state: ForkState, sources: Sequence[ObjectId]) -> list[tuple[ObjectId, str]]:
    """Find upstream's fixes of a branch's picks that neither the branch nor the target has.

    Each comes with words that say which pick it is for, and how sure that is.
    """
    landed = [source for source in sources if source in state.session.upstream.graph]
    chains = state.follow(landed)
    found = {fix.commit: fix.relation for fix in missing_fixes(state, landed, taken=sources)}
    for source in landed:
        for commit in chains.possible_fixes(chains.holding(source)):
            if commit not in sources and not state.contains.commit(commit).is_held:
                found.setdefault(commit, f"possibly fixes {short(source)}")
    return list(found.items())


def _is_own_backport(one: BranchCommit) -> bool:
    return not one.sources and bool(trailers.backported_from(one.commit.message))


def _purpose(one: BranchCommit) -> trailers.Purpose | None:
    return trailers.purpose(one.commit.message) if len(one.sources) == 1 else None


def _names(ref: Ref, pulls: Sequence[int | None], commits: Sequence[ObjectId]) -> bool:
    """Whether a tracked REF names one of these PRs or commits."""
    if isinstance(ref, CommitRef):
        return any(commit.startswith(ref.sha) for commit in commits)
    return isinstance(ref, PullRef) and ref.number in pulls


def _why(entry: TrackTable) -> str:
    parts = [f"{markup.prose(entry.reason).rstrip('.')}."] if entry.reason else []
    if entry.fixes and _ISSUE.fullmatch(entry.fixes):
        # The fork's own issue is meant to be linked, and closed by the merge.
        issue = f"#{entry.fixes}" if entry.fixes.isdigit() else entry.fixes
        parts.append(f"Fixes {issue}.")
    elif entry.fixes:
        parts.append(f"It fixes {markup.prose(entry.fixes)}.")
    return " ".join(parts)


def verdict_words(evidence: ValidationEvidence) -> str:
    """A commit's verdict, as sentences of plain text."""
    validation = evidence.validation
    match validation.verdict:
        case Verdict.PASSED:
            return f"Passed on every GPU, at level {validation.required} or above."
        case Verdict.FAILED:
            failed = (r.arch or r.validator for r in validation.results if r.is_new_failure)
            return f"Failed: {validation.gpu_words(failed)}."
        case Verdict.PENDING:
            waits = (f"{r.validator} is {r.detail}" for r in validation.results if r.pending)
            return f"Pending: {listing(waits)}."
    return f"Not validated. {'. '.join(validation.gaps[:5])}."


def matrix(evidence: ValidationEvidence) -> str:
    """GPUs by operations and remote runs. A cell is `passed/all`."""
    validation, local = evidence.validation, evidence.local
    columns = list(dict.fromkeys(column for record in local.values() for column in record.tally))
    names = [*([LOCAL] if evidence.recall.tables else []), *evidence.remote_tables]
    rows = [["GPU", *map(markup.prose, (*columns, *names)), "level"]]
    for gpu in evidence.gpus:
        tally = local[gpu].tally if gpu in local else {}
        cells = (
            _cell([r for r in evidence.results_on(gpu) if r.validator == name]) for name in names
        )
        rows.append(
            [gpu, *(tally.get(c, "") for c in columns), *cells, validation.levels[gpu] or ""]
        )
    return markup.table(rows)


def results_markdown(evidence: ValidationEvidence) -> str:
    """Write the matrix, if there is any result, and below it what it does not speak for."""
    effects = (
        f"{markup.code(name)} {markup.prose(table.side_effects)}"
        for name, table in evidence.remote_tables.items()
        if table.side_effects
    )
    notes = "\n".join(f"- {note}" for note in (*unchecked_notes(evidence), *effects))
    has_results = evidence.local or any(map(evidence.run_of, evidence.remote_tables))
    return f"{matrix(evidence) if has_results else ''}\n\n{notes}".strip()


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return "not covered"
    worst = min(results, key=lambda result: list(Status).index(result.status))
    words = worst.detail if worst.pending else worst.status.replace("-", " ")
    if worst.status is Status.PASSED and worst.level:
        words = f"passed: {worst.detail}" if worst.detail else f"passed at {worst.level}"
    return markup.link(words, worst.url or "")
