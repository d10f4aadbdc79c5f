"""The lines that open a validation's report: what was checked, what failed, and what to do."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from syncer.config.validators import BUILD
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.phrases import count
from syncer.report.matrix import conclusion
from syncer.report.page import Line, Span, Tone, WrappedLine
from syncer.validate.results import Result, Status, Validation, Verdict

LABEL_WIDTH = 11

_MOST_CAUSES, _CAUSE_CHARACTERS = 3, 300
_TONES: dict[Verdict, Tone] = {Verdict.PASSED: "good", Verdict.FAILED: "bad"}


@dataclass(frozen=True)
class Invocation:
    """How `validate` was called, as far as the next command must say it again."""

    fork: Fork | None = None
    selection: Sequence[str] = ()
    """The options that choose cases, which `bisect` takes too."""
    others: Sequence[str] = ()

    def command(self, name: str, *words: str) -> str:
        if self.fork:
            return advised(self.fork, name, *words)
        return shlex.join(["syncer", name, *words])


def summary(validation: Validation, call: Invocation) -> list[Line]:
    has_failed = validation.verdict is Verdict.FAILED
    checked = list(_checked(validation)) or ["nothing"]
    gaps = validation.causes_of_unjudged[:_MOST_CAUSES] if has_failed else []
    return [
        WrappedLine([Span(conclusion(validation), _TONES.get(validation.verdict, "warning"))]),
        *_labelled("Commit", [f"{short(validation.commit)} ({validation.revision})"]),
        *_labelled("Checked", checked),
        *_labelled("Failed", _failed(validation), "bad"),
        # Any other verdict's conclusion has these already.
        *_labelled("Unknown", gaps, "warning"),
        # A command is never wrapped.
        *map(list, _labelled("Next", _next_steps(validation, call), "strong")),
    ]


def cause_of(failure: Result) -> str:
    """What like failures share. One broken rule has other registers and lines in each kernel."""
    return " ".join(failure.rules) or failure.detail


def _labelled(label: str, texts: Iterable[str], tone: Tone = "plain") -> Iterator[Line]:
    for text in texts:
        yield WrappedLine([Span(label.ljust(LABEL_WIDTH), tone), Span(text)])
        label = ""


def _checked(validation: Validation) -> Iterator[str]:
    """For each validator, the cases that reached a verdict."""
    judged: dict[str, list[Result]] = defaultdict(list)
    for result in validation.results:
        if result.status in (Status.PASSED, Status.FAILED) and result.validator != BUILD:
            judged[result.validator].append(result)
    for name, results in judged.items():
        yield f"{name}: {_cases(validation, results)}"


def _failed(validation: Validation) -> Iterator[str]:
    causes: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in validation.results:
        if result.is_new_failure:
            causes[result.validator, cause_of(result)].append(result)
    for (name, _), results in list(causes.items())[:_MOST_CAUSES]:
        which = "" if name == BUILD else f", {_cases(validation, results)}"
        detail = results[0].detail
        such_as = "" if all(result.detail == detail for result in results) else ", such as"
        cut = " ..." if len(detail) > _CAUSE_CHARACTERS else ""
        yield f"{name}{which}{such_as}: {detail[:_CAUSE_CHARACTERS]}{cut}"
    if rest := sum(map(len, list(causes.values())[_MOST_CAUSES:])):
        yield f"and {count(rest, 'more case')}"


def _cases(validation: Validation, results: list[Result]) -> str:
    gpus = validation.gpu_words(result.arch for result in results if result.arch)
    return count(len(results), "case") + (f" on {gpus}" if gpus else "")


def _next_steps(validation: Validation, call: Invocation) -> Iterator[str]:
    revision = [] if validation.revision == "HEAD" else [validation.revision]
    again = call.command("validate", *revision, *call.selection, *call.others)
    facts, fork = validation.toolchain, call.fork
    is_target = fork and not (fork.branch or fork.onto)
    failures = [result for result in validation.results if result.is_new_failure]
    is_of_commit = facts.built_from or not facts.path
    match validation.verdict:
        case Verdict.FAILED:
            if remedy := next(filter(None, (failure.remedy for failure in failures)), None):
                yield remedy
            elif failures[0].validator == BUILD and facts.build_log:
                yield f"less {shlex.quote(facts.build_log)}"
            elif failures[0].reproduce:
                yield failures[0].reproduce
            elif failures[0].url:
                yield f"{failures[0].url}  # has the run's log"
            if is_of_commit and not all(failure.url for failure in failures):
                if is_target and failures[0].validator != BUILD:
                    find_fix = call.command("find-fix", *revision, *call.selection)
                    yield f"{find_fix}  # looks for upstream's fix"
                good = ["--good", "REV"] if is_target else []
                bisect = call.command("bisect", *revision, *good, *call.selection)
                yield f"{bisect}  # finds the commit to blame"
        case Verdict.PENDING:
            yield f"{again}  # later, here or elsewhere, for the result"
        case Verdict.INCOMPLETE:
            yield f"{again}  # once the cause above is fixed. `syncer doctor` may name it"
        case _ if validation.shard:
            yield "syncer report FILE...  # merges the shards' reports"
        case _ if not is_of_commit or validation.is_narrowed:
            whole = call.command("validate", *revision)
            yield f"{whole}  # all that the config asks for, built from this commit"
        case _ if fork and fork.branch:
            yield call.command("propose", *([fork.branch] if revision else []))
        case _ if not is_target:
            yield call.command("propose", "BRANCH")
