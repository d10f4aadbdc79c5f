"""What a PR says of the failures that were excused, and of the changes that nothing checked."""

from collections.abc import Iterable

from syncer import markup
from syncer.phrases import count, listing
from syncer.review.evidence import ValidationEvidence
from syncer.validate.results import changed_kernels_words
from syncer.validate.store.statuses import masked

_MOST_NAMES = 20


def unchecked_notes(evidence: ValidationEvidence, name_cases: bool = True) -> list[str]:
    """Lines of Markdown. All but those that name cases can be read from the statuses."""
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
