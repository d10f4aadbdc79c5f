"""What a PR has to say about the bump in its branch. Every text here is Markdown."""

from dataclasses import dataclass, replace

from syncer import markup
from syncer.bump.audit import BumpAudit, PatchOutcome
from syncer.bump.obsolete import drop_advice
from syncer.git.objects import short
from syncer.phrases import count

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
    if returning := [_named(one.id, one.subject) for one in audit.rebase.returning]:
        patches["Back with the new base, though the fork had undone them"] = returning
    later = [
        f"{_named(one.commit, one.subject)}, in {markup.code(short(one.revert))}"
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
    name = markup.code(file) if file else _named(action.commit.id, action.commit.subject)
    return name + (f" ({note})" if note else "")


def _named(commit: str, subject: str) -> str:
    return f"{markup.code(short(commit))} {markup.prose(subject[:LONGEST_SUBJECT])}"
