"""Compare the chains that syncer finds in a real history with a list of expected ones."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.shell import git, isolate, vendor
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, short
from syncer.git.repository import Repository


def chains_of(fork: Path, commits: list[ObjectId], since: int) -> set[tuple[str, ...]]:
    """The chains with a revert that begin at any of these commits."""
    opened = Fork.open(Repository(fork, offline=True))
    with open_session(opened) as session:
        state = ForkState(session, opened.commit("develop"))
        session.upstream.reach(since)
        chains = state.follow(commits, "all")
        found = [chains.holding(commit)[0] for commit in commits]
    return {
        tuple(map(short, chain.commits))
        for commit, chain in zip(commits, found, strict=True)
        if chain.commits[0] == commit and len(chain.links) > 1
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("repo", help="its owner/name")
    parser.add_argument("span", help="OLD..BRANCH, the commits to look at")
    parser.add_argument("expected", type=Path, help="one chain a line, as 12-digit SHAs")
    options = parser.parse_args()
    clone, (old, _, branch) = options.clone.absolute(), options.span.partition("..")
    rows = options.expected.read_text().splitlines()
    expected = {tuple(row.split()) for row in rows if row and not row.startswith("#")}
    with tempfile.TemporaryDirectory(prefix="syncer-chains-") as scratch:
        isolate(Path(scratch))
        fork, base = Path(scratch, "fork"), git(clone, "rev-parse", old)
        vendor(fork, clone, git(clone, "rev-parse", branch), branch, repo=options.repo)
        commits = git(clone, "rev-list", "--no-merges", f"{base}..{branch}").split()
        since = int(git(clone, "log", "-1", "--format=%ct", base))
        found = chains_of(fork, list(map(ObjectId, commits)), since)
    landings = {chain[0] for chain in expected}
    found_landings = {chain[0] for chain in found}
    for title, chains in (("expected", expected - found), ("found", found - expected)):
        for chain in sorted(chains):
            print(f"only {title}: {' '.join(chain)}")
    print(f"{len(commits)} commits, {len(expected)} chains expected")
    print(f"exact: {len(expected & found)}")
    print(f"found with another ending: {len(landings & found_landings) - len(expected & found)}")
    print(f"missed: {len(landings - found_landings)}")
    print(f"wrongly found: {len(found_landings - landings)}")


if __name__ == "__main__":
    main()
