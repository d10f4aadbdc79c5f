"""A PR's title and body, from the fork's template and within GitHub's limits."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib.resources import files

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import SandboxedEnvironment

from syncer import markup
from syncer.errors import UsageError
from syncer.files import digest, expand_home, read_text
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.github.pulls import BODY_LENGTH, TITLE_LENGTH, Pull
from syncer.phrases import count
from syncer.review.description import Description, matrix, verdict_words
from syncer.review.evidence import Evidence
from syncer.review.marker import Marker, line_hash, marker_in, refreshed
from syncer.review.span import Span

_PICK_LENGTH, _MOST_PICKS = 10, 500


def picks_of(span: Span) -> tuple[str, ...]:
    """How a marker names a branch's content."""
    return tuple(source[:_PICK_LENGTH] for source in span.sources[:_MOST_PICKS])


class Writer:
    def __init__(self, fork: Fork) -> None:
        self._fork, self._table = fork, fork.config.propose

    def state(self, evidence: Evidence, *more: object) -> str:
        """While this stays the same, a body needs no refresh."""
        wanted = [(entry.ref, entry.reason, entry.fixes) for entry in self._fork.config.track]
        shown = (evidence.commit.id, verdict_words(evidence), matrix(evidence))
        return digest([self._text, self._table.title_prefix, wanted, shown, more])[:12]

    def write(
        self,
        description: Description,
        span: Span,
        evidence: Evidence,
        state: str,
        pull: Pull | None,
    ) -> tuple[str, str]:
        """A title that a person gave it stays."""
        # GitHub reads a title's mentions and numbers too, except in code.
        headline = re.sub(
            r"https?://\S+|[\w./-]*[@#][\w./-]*\w",
            r"`\g<0>`",
            description.headline.replace("`", "'"),
        )
        title = markup.inert(f"{self._table.title_prefix} {headline}".strip())[
            :TITLE_LENGTH
        ].strip()
        marker, earlier = Marker(picks_of(span), state, line_hash(title)), pull.body if pull else ""
        if pull and line_hash(pull.title) != (marker_in(pull.body) or Marker()).title:
            title = pull.title
        for text in self._shorter_and_shorter(description, span, evidence):
            # GitHub's count is at most that of UTF-16's units.
            if len((body := refreshed(earlier, text, marker)).encode("utf-16")) // 2 < BODY_LENGTH:
                return title, body
        return title, earlier

    @cached_property
    def _text(self) -> str:
        if self._table.template is None:
            return files("syncer").joinpath("presets/pull_request.md").read_text("utf-8")
        path = self._fork.config_path.parent / expand_home(self._table.template)
        return read_text(path, 1, "Correct propose.template.")

    @cached_property
    def _template(self) -> Template:
        settings = SandboxedEnvironment(
            undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        return settings.from_string(self._text)

    def _shorter_and_shorter(
        self, whole: Description, span: Span, evidence: Evidence
    ) -> Iterator[str]:
        yield self._render(whole, span, evidence, "")
        described = sum(bool(pick.description) for pick in whole.picks)
        bare = replace(whole, picks=[replace(pick, description="") for pick in whole.picks])
        omitted = [count(described, "description")] if described else []
        sizes = {
            "pick": len(whole.picks),
            "difference": len(whole.differences),
            "reason": len(whole.motivation),
        }
        most = max(sizes.values())
        while most:
            cuts = [count(size - most, noun) for noun, size in sizes.items() if size > most]
            part = Description(
                bare.headline, bare.motivation[:most], bare.picks[:most], bare.differences[:most]
            )
            note = (
                f"Left out for length: {', '.join([*omitted, *cuts])}. The commits have them all."
            )
            yield self._render(part, span, evidence, note)
            most = most * 3 // 4
        yield f"The description is left out for length. {markup.prose(verdict_words(evidence))}"

    def _render(self, description: Description, span: Span, evidence: Evidence, note: str) -> str:
        config, picks = self._fork.config, description.picks
        heading = ["PR", "commit", "subject", "chain", "needs"]
        rows = [[pick.pr, pick.commit, pick.subject, pick.chain, pick.needs] for pick in picks]
        try:
            text = self._template.render(
                upstream=markup.code(config.upstream.repo),
                motivation=description.motivation,
                picks=picks,
                table=markup.table([heading, *rows]) if rows else "",
                differences=description.differences,
                commit=markup.code(short(span.tip)),
                validators=", ".join(map(markup.code, config.default_validators)),
                required=config.validation.require,
                verdict=markup.prose(verdict_words(evidence)),
                matrix=matrix(evidence),
            )
        except UsageError:
            raise
        except Exception as error:  # a template is the user's code
            line = f", line {number}" if (number := getattr(error, "lineno", None)) else ""
            raise UsageError(f"{self._table.template}{line}: {error}. Mend the template.") from None
        return f"{text.strip()}\n\n{note}".strip()
