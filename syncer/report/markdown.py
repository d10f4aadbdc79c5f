"""A validation in Markdown, small enough for a pull request or a job's summary."""

from collections.abc import Sequence

from syncer.git.objects import short
from syncer.markup import block, code, link, prose, table
from syncer.report.matrix import caveats, conclusion, matrix, set_apart, title, toolchain_words
from syncer.report.resources import changed_kernels, resource_summary, resource_table
from syncer.report.validation import sides
from syncer.validate.compare import Comparison, ResultChange
from syncer.validate.results import Result, Validation

_IN_FULL, _BY_NAME, _LOG_CHARACTERS, _NAME_CHARACTERS = 5, 15, 1500, 600


def validation_markdown(validation: Validation, comparison: Comparison | None = None) -> str:
    results = validation.results
    facts = [f"Commit {code(short(validation.commit))}, tree {code(short(validation.tree))}."]
    if validation.toolchain.path:
        # Without its path, which means nothing to a reader elsewhere.
        version = validation.toolchain.version or "of unknown version"
        facts += [prose(f"LLVM {version}. {toolchain_words(validation)[1]}")]
    runs = {result.url: result.validator.partition("/")[0] for result in results if result.url}
    facts += [f"Run: {link(prose(name), url)}." for url, name in runs.items()]
    parts = [
        f"**{prose(conclusion(validation)[:2000])}**",
        table([[prose(cell.text) for cell in row] for row in matrix(validation)]),
        "\n".join(f"- {fact}" for fact in (*facts, *map(prose, caveats(validation)))),
    ]
    failures = [result for result in results if result.is_new_failure]
    parts += map(_failure, failures[:_IN_FULL])
    parts += _list("More failures", [(result, result.detail) for result in failures[_IN_FULL:]])
    for heading, items in set_apart(validation).items():
        parts += _list(heading, items)
    if comparison:
        counts = ", ".join(f"{len(comparison.of_kind(change))} {change}" for change in ResultChange)
        parts.append(f"**Against {code(comparison.before.revision)}:** {counts}.")
        for change in (ResultChange.FIXED, ResultChange.REGRESSED, ResultChange.UNKNOWN):
            parts += _list(
                change.title(), [(d.result, sides(d)) for d in comparison.of_kind(change)]
            )
        parts += filter(None, [resource_summary(comparison)])
        if rows := resource_table(comparison):
            parts += [table(rows), *_list("By kernel", changed_kernels(comparison))]
    return "\n\n".join(parts) + "\n"


def _failure(result: Result) -> str:
    parts = [f"**Failed:** {_name(result)}: {prose(result.detail[:_NAME_CHARACTERS])}"]
    if result.remedy:
        parts += [
            *(f"It likely needs {prose(c)}." for c in result.likely_needs),
            block(result.remedy),
        ]
    if result.reproduce:
        parts.append(block(result.reproduce))
    if result.log:
        log = block(result.log[-_LOG_CHARACTERS:])
        parts.append(f"<details><summary>The end of its log</summary>\n\n{log}\n\n</details>")
    return "\n\n".join(parts)


def _list(heading: str, items: Sequence[tuple[Result, str]]) -> list[str]:
    rows = [f"- {_name(result)}: {prose(words[:300])}" for result, words in items[:_BY_NAME]]
    if len(items) > _BY_NAME:
        rows.append(f"- and {len(items) - _BY_NAME} more, which the JSON report lists")
    return [f"{heading}:", "\n".join(rows)] if rows else []


def _name(result: Result) -> str:
    case = "" if result.case == result.validator else f", {code(result.case[:_NAME_CHARACTERS])}"
    return prose(title(result)) + case
