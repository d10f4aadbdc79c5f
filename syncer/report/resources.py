"""How the kernels' registers, spills and sizes changed between two sides."""

from dataclasses import asdict

from syncer.phrases import count
from syncer.validate.compare import Comparison, Difference
from syncer.validate.results import Result

_WORDS = {
    "vgpr_spills": "VGPR spills",
    "sgpr_spills": "SGPR spills",
    "scratch_bytes": "scratch bytes",
    "vgprs": "VGPRs",
    "agprs": "AGPRs",
    "sgprs": "SGPRs",
    "code_bytes": "code bytes",
}
"""From the most telling to the least."""


def changed_figures(difference: Difference) -> dict[str, dict[str, int]]:
    if not (figures := _figures(difference)):
        return {}
    old, new = figures
    return {
        name: {"before": old[name], "after": new[name]} for name in _WORDS if old[name] != new[name]
    }


def resource_summary(comparison: Comparison) -> str | None:
    if not (measured := list(filter(_figures, comparison.differences))):
        return None
    changed = sum(bool(changed_figures(difference)) for difference in measured)
    return f"Registers, spills or size changed in {changed} of {count(len(measured), 'kernel')}."


def resource_table(comparison: Comparison) -> list[list[str]]:
    """A heading, and a row for each figure that changed. Empty if none did."""
    pairs, rows = list(filter(None, map(_figures, comparison.differences))), []
    for name, words in _WORDS.items():
        values = [(old[name], new[name]) for old, new in pairs]
        rose, fell = sum(a < b for a, b in values), sum(a > b for a, b in values)
        if rose or fell:
            totals = map(sum, zip(*values, strict=True))
            rows.append([words, *map(str, (rose, fell, *totals))])
    return [["", "rose in", "fell in", "sum before", "sum after"], *rows] if rows else []


def changed_kernels(comparison: Comparison) -> list[tuple[Result, str]]:
    """Each with its changes in words. Those whose spills grew most come first."""

    def growth(difference: Difference) -> list[int]:
        changes = changed_figures(difference)
        return [changes[n]["after"] - changes[n]["before"] if n in changes else 0 for n in _WORDS]

    changed = sorted(filter(changed_figures, comparison.differences), key=growth, reverse=True)
    return [(difference.result, _in_words(difference)) for difference in changed]


def _in_words(difference: Difference) -> str:
    changes = changed_figures(difference).items()
    return ", ".join(f"{_WORDS[name]} {c['before']} to {c['after']}" for name, c in changes)


def _figures(difference: Difference) -> tuple[dict[str, int], dict[str, int]] | None:
    old, new = (side and side.resources for side in (difference.before, difference.after))
    return (asdict(old), asdict(new)) if old and new else None
