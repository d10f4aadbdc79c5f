"""Puts what was asked for first, with the commits that were taken on its account under it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from syncer.fork.trailers import Purpose
from syncer.git.objects import ObjectId

T = TypeVar("T")


def grouped(
    picks: Sequence[T],
    commit_of: Callable[[T], ObjectId],
    purpose_of: Callable[[T], Purpose | None],
) -> list[tuple[T, list[T]]]:
    """Each wanted pick with its prerequisites and follow-ups, and theirs, in the given order.

    A pick for the sake of a commit that is not among these stands alone.
    """
    place = {commit_of(pick): index for index, pick in enumerate(picks)}

    def head(index: int) -> int:
        trail = [index]
        while (purpose := purpose_of(picks[trail[-1]])) and purpose.commit in place:
            # Trailers can be edited, so they may go round in a circle.
            if place[purpose.commit] in trail:
                return index
            trail.append(place[purpose.commit])
        return trail[-1]

    heads = list(map(head, range(len(picks))))
    groups: dict[int, list[T]] = {index: [] for index in sorted(set(heads))}
    for index, pick in enumerate(picks):
        if heads[index] != index:
            groups[heads[index]].append(pick)
    return [(picks[index], rest) for index, rest in groups.items()]
