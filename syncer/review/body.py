"""A PR's title and body, from the fork's template and within GitHub's limits."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from importlib.resources import files
from typing import TYPE_CHECKING

from syncer import markup
from syncer.errors import UsageError
from syncer.files import digest, expand_home, read_text
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.github.pulls import BODY_LENGTH, TITLE_LENGTH, Pull
from syncer.phrases import count
from syncer.review.commit_range import CommitRange
from syncer.review.description import Description, matrix, results_markdown, verdict_words
from syncer.review.evidence import ValidationEvidence
from syncer.review.marker import Marker, line_hash, marker_in, reads_the_same, refreshed
from syncer.review.notes import unchecked_notes

if TYPE_CHECKING:
    from jinja2 import Template

_PICK_LENGTH, _MOST_PICKS = 10, 500
_COLUMNS = ("PR", "commit", "subject", "chain", "needs")


def safe_title(start: str, headline: str) -> str:
    """Return the title of a PR or an issue, in which upstream's headline notifies nobody."""
    # GitHub reads a title's mentions and numbers too, except in code.
    quoted = re.sub(r"https?://\S+|[\w./-]*[@#][\w./-]*\w", r"`\g<0>`", headline.replace("`", "'"))
    return markup.escape_controls(f"{start} {quoted}".strip())[:TITLE_LENGTH].strip()


@cache
def _compiled(text: str) -> "Template":
    # Jinja is slow to load, and most runs write no body.
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    settings = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return settings.from_string(text)


class BodyWriter:
    """Writes a PR's title and body."""

    def __init__(self, fork: Fork) -> None:
        self._fork, self._table = fork, fork.config.propose

    def state(self, evidence: ValidationEvidence, *more: object) -> str:
        """Digest what a body is made from. While that stays the same, it needs no refresh."""
        wanted = [(e.ref, e.reason, e.fixes) for e in self._fork.tracked if e.reason or e.fixes]
        notes = unchecked_notes(evidence, name_cases=False)
        shown = (evidence.commit.id, verdict_words(evidence), matrix(evidence), *notes)
        return digest([self._texts, self._table.title_prefix, wanted, shown, more])[:12]

    def write(
        self,
        description: Description,
        commit_range: CommitRange,
        evidence: ValidationEvidence,
        state: str,
        pull: Pull | None,
    ) -> tuple[str, str]:
        """Return the title and the body. What a person has written in those of `pull` stays."""
        prefix = self._table.title_prefix if description.is_upstreams else ""
        title = safe_title(prefix, description.headline)
        picks = tuple(source[:_PICK_LENGTH] for source in commit_range.sources[:_MOST_PICKS])
        marker = Marker(picks, state, line_hash(title))
        earlier = pull.body if pull else ""
        if pull and line_hash(pull.title) != (marker_in(pull.body) or Marker()).title:
            title = pull.title
        for text in self._shorter_and_shorter(description, commit_range, evidence):
            # GitHub's count is at most that of UTF-16's units.
            if len((body := refreshed(earlier, text, marker)).encode("utf-16")) // 2 < BODY_LENGTH:
                is_as_before = pull and title == pull.title and reads_the_same(earlier, body)
                return title, earlier if is_as_before else body
        return title, earlier

    @cached_property
    def _texts(self) -> tuple[str, str]:
        """The templates for picks, and for a bump."""
        return self._read("template", "pull_request.md"), self._read("bump_template", "bump.md")

    def _read(self, key: str, built_in: str) -> str:
        if (name := getattr(self._table, key)) is None:
            return files("syncer").joinpath("presets", built_in).read_text("utf-8")
        path = self._fork.config_path.parent / expand_home(name)
        return read_text(path, 1, f"Correct propose.{key}.")

    def _shorter_and_shorter(
        self, whole: Description, commit_range: CommitRange, evidence: ValidationEvidence
    ) -> Iterator[str]:
        yield self._render(whole, commit_range, evidence, "")
        described = sum(bool(pick.description) for pick in whole.picks)
        picks = [replace(pick, description="") for pick in whole.picks]
        bare = replace(whole, picks=picks, regenerated=(), adapted=())
        omitted = [count(described, "description")] if described else []
        omitted += ["the diffs of regenerated tests"] if whole.regenerated else []
        omitted += ["the diffs of adapted picks"] if whole.adapted else []
        sizes = {
            "pick": len(whole.picks),
            "difference": len(whole.differences),
            "reason": len(whole.motivation),
            "follow-up": len(whole.missing_fixes),
        }
        most = max(*sizes.values(), whole.bump.longest_list if whole.bump else 0)
        while most:
            cuts = [count(size - most, noun) for noun, size in sizes.items() if size > most]
            part = replace(
                bare,
                motivation=bare.motivation[:most],
                picks=bare.picks[:most],
                differences=bare.differences[:most],
                missing_fixes=bare.missing_fixes[:most],
                bump=bare.bump and bare.bump.cut_to(most),
            )
            if whole.bump and whole.bump.longest_list > most:
                cuts.append("the ends of the bump's lists")
            note = (
                f"Left out for length: {', '.join([*omitted, *cuts])}. The commits have them all."
            )
            yield self._render(part, commit_range, evidence, note)
            most = most * 3 // 4
        yield f"The description is left out for length. {markup.prose(verdict_words(evidence))}"

    def _render(
        self,
        description: Description,
        commit_range: CommitRange,
        evidence: ValidationEvidence,
        note: str,
    ) -> str:
        config, picks = self._fork.config, description.picks
        shown = [name for name in _COLUMNS if any(getattr(pick, name.lower()) for pick in picks)]
        rows = [[getattr(pick, name.lower()) for name in shown] for pick in picks]
        try:
            text = _compiled(self._texts[bool(description.bump)]).render(
                bump=description.bump,
                may_squash=commit_range.may_be_squashed,
                is_pin=self._fork.config.fork.layout == "pin",
                pin=description.pin,
                upstream=markup.code(config.upstream.repo),
                motivation=description.motivation,
                picks=picks,
                table=markup.table([shown, *rows]) if rows else "",
                differences=description.differences,
                missing_fixes=description.missing_fixes,
                regenerated=description.regenerated,
                adapted=description.adapted,
                commit=markup.code(short(commit_range.tip)),
                validators=", ".join(map(markup.code, config.default_validators)),
                required=config.validation.require,
                verdict=markup.prose(verdict_words(evidence)),
                matrix=results_markdown(evidence),
            )
        except UsageError:
            raise
        except Exception as error:  # a template is the user's code
            line = f", line {number}" if (number := getattr(error, "lineno", None)) else ""
            name = self._table.bump_template if description.bump else self._table.template
            raise UsageError(f"{name}{line}: {error}. Fix the template.") from None
        return f"{text.strip()}\n\n{note}".strip()
