"""What a PR has to say about the bump in its branch. Every text here is Markdown."""

from dataclasses import dataclass

from syncer import markup
from syncer.bump.crossing import Crossing, Passage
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
    headline: str
    """Plain text, for the title."""
    range: str
    patches: dict[str, list[str]]
    """By heading, without the headings that have none."""
    later_reverts: list[str]

    @property
    def longest_list(self) -> int:
        return max(map(len, (self.later_reverts, *self.patches.values())))

    def cut_to(self, most: int) -> "BumpNotes":
        def cut(rows: list[str]) -> list[str]:
            return rows[:most] + [f"and {len(rows) - most} more"] * (len(rows) > most)

        patches = {heading: cut(rows) for heading, rows in self.patches.items()}
        return BumpNotes(self.headline, self.range, patches, cut(self.later_reverts))


def bump_notes(crossing: Crossing) -> BumpNotes:
    repo, old, new = crossing.account.survey.space.fork.base_repo, crossing.old, crossing.new
    across = "the comparison" if crossing.commits is None else count(crossing.commits, "commit")
    link = markup.link(across, f"{SITE}/{repo}/compare/{old}...{new}")
    span = f"from {markup.code(short(old))} to {markup.code(short(new))}"
    patches = {
        heading: rows
        for result, heading in _HEADINGS.items()
        if (rows := [_row(one) for one in crossing.passages if one.result == result])
    }
    if returning := [_named(one.id, one.subject) for one in crossing.account.returning]:
        patches["Back with the new base, though the fork had undone them"] = returning
    later = [
        f"{_named(one.commit, one.subject)}, in {markup.code(short(one.revert))}"
        for one in crossing.later_reverts
    ]
    headline = f"Bump {repo} to {short(new)}"
    return BumpNotes(headline, f"{span} of {markup.code(repo)}: {link}", patches, later)


def _row(passage: Passage) -> str:
    fate = passage.fate
    if fate.kind == "unexplained":
        return f"The differences that no commit explained, in {count(len(fate.paths), 'file')}"
    now = passage.now and passage.now.id != fate.commit.id and markup.code(short(passage.now.id))
    notes = [markup.prose(fate.reason), now and f"now {now}"]
    note = "; ".join(text for text in notes if text)
    return _named(fate.commit.id, fate.commit.subject) + (f" ({note})" if note else "")


def _named(commit: str, subject: str) -> str:
    return f"{markup.code(short(commit))} {markup.prose(subject[:LONGEST_SUBJECT])}"
