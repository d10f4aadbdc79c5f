"""Compare the follow-ups and mentions that syncer finds in a real history with labelled ones."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.shell import git, isolate, syncer, vendor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("repo", help="its owner/name")
    parser.add_argument("span", help="OLD..BRANCH, which holds all the labelled commits")
    parser.add_argument("labels", type=Path, help="LATER NAMED fix|follow-up|other, one a line")
    options = parser.parse_args()
    clone, (old, _, branch) = options.clone.absolute(), options.span.partition("..")
    rows = [row.split() for row in options.labels.read_text().splitlines() if row[:1] not in "#"]
    with tempfile.TemporaryDirectory(prefix="syncer-fixes-") as scratch:
        isolate(Path(scratch))
        fork = Path(scratch, "fork")
        vendor(fork, clone, git(clone, "rev-parse", old), branch, repo=options.repo)
        changes = syncer(fork, "status", *{named for _, named, _ in rows})["changes"]
    found = {
        (other["commit"][:12], change["ref"]): key
        for key in ("mentions", "follow_ups", "chain")
        for change in changes
        for other in change[key]
    }
    tally = Counter[tuple[str, str]]()
    for later, named, label in rows:
        place = found.get((later, named), "nowhere")
        tally[label, place] += 1
        if (place == "follow_ups") != (label != "other"):
            print(f"{later} {named} {label}, found in {place}")
    for (label, place), number in sorted(tally.items()):
        print(f"{label} in {place}: {number}")


if __name__ == "__main__":
    main()
