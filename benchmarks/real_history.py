"""A local clone's history, opened as syncer opens upstream's, with labels to score it against."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.shell import git, isolate
from syncer.config.tables import PickTable
from syncer.git.mirror import Mirror
from syncer.git.objects import ObjectId
from syncer.git.scratch import ScratchRepository
from syncer.globs import Globs
from syncer.patches.commits import Patches
from syncer.upstream.chains import Chains
from syncer.upstream.citations import Citations
from syncer.upstream.history import History


class LabelledHistory(NamedTuple):
    """The chains of a history, the commits of a span of it, and the words of each label."""

    chains: Chains
    commits: list[ObjectId]
    labels: list[list[str]]


@contextmanager
def from_command_line(description: str | None, labels_help: str) -> Iterator[LabelledHistory]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("clone", type=Path)
    parser.add_argument("repo", help="its owner/name")
    parser.add_argument("span", help="OLD..BRANCH, which holds all the labelled commits")
    parser.add_argument("labels", type=Path, help=labels_help)
    options = parser.parse_args()
    clone, (old, _, branch) = options.clone.absolute(), options.span.partition("..")
    rows = [row.split() for row in options.labels.read_text().splitlines() if row[:1] not in "#"]
    with tempfile.TemporaryDirectory(prefix="syncer-history-") as name:
        directory = Path(name)
        isolate(directory)
        history = History(
            Mirror(directory, f"file://{clone}", offline=True), f"refs/heads/{branch}"
        )
        base_time = int(git(clone, "log", "-1", "--format=%ct", old))
        history.update(since=base_time)
        history.reach(base_time)
        # Borrowing the clone's blobs spares thousands of fetches.
        objects = Path(git(clone, "rev-parse", "--path-format=absolute", "--git-path", "objects"))
        lenders = [objects, history.mirror.objects]
        with closing(ScratchRepository(directory / "scratch", lenders, [])) as scratch:
            citations = Citations(history, options.repo, {})
            patches = Patches(scratch, history.mirror)
            tests = Globs(PickTable.model_fields["tests"].default, "")
            commits = git(clone, "rev-list", "--no-merges", options.span).split()
            chains = Chains(history, citations, patches, tests)
            yield LabelledHistory(chains, list(map(ObjectId, commits)), rows)
