"""One command's pages for several targets, as one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from syncer.errors import InterruptError, SyncerError
from syncer.phrases import listing
from syncer.report.page import Block, Page, line, quoted_lines

if TYPE_CHECKING:
    from syncer.fork.fork import Fork


def page_for_each(forks: "Sequence[Fork]", make: "Callable[[Fork], Page]") -> Page:
    """Make a page for each target. An error on one does not hold up the others."""
    if len(forks) == 1:
        return make(forks[0])
    pages: dict[str, Page] = {}
    for fork in forks:
        try:
            pages[fork.target] = make(fork)
        except InterruptError:
            raise
        except SyncerError as error:
            pages[fork.target] = Page({}, error=error)
    lines: list[Block] = []
    for target, page in pages.items():
        lines += [line(), line(f"For {target}:", "strong"), *page.lines]
        lines += (line(row, "bad") for row in quoted_lines(str(page.error)) if page.error)
    data = [{"target": target, **page.json} for target, page in pages.items()]
    errors = {target: page.error for target, page in pages.items() if page.error}
    summary = None
    if worst := max(errors.values(), key=lambda error: error.status, default=None):
        summary = SyncerError(f"It stopped for {listing(errors)}. See above.")
        summary.status, summary.code = worst.status, worst.code
    return Page({"targets": data}, lines[1:], summary)
