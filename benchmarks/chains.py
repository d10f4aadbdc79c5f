"""Compare the chains that syncer finds in a real history with labelled ones.

A label is a landing, its revert, its reland and so on. `?` marks a reland so reworked that
"possibly the reland" is right too. `!` marks a revert that says nothing.
"""

from collections import Counter

from benchmarks.real_history import from_command_line
from syncer.git.objects import short
from syncer.upstream.chains import Chain, Chains


def is_exact(chains: Chains, chain: Chain, label: list[str]) -> bool:
    """Whether a chain has just the labelled commits, or stops at a reworked reland and names it."""
    found, expected = list(map(short, chain.commits)), [word.rstrip("?!") for word in label]
    if found == expected:
        return True
    ahead = label[len(found) :]
    if expected[: len(found)] != found or not ahead[0].endswith("?"):
        return False
    return short(chains.possible_reland(chain) or "") == expected[-1]


def main() -> None:
    with from_command_line(__doc__, "one chain a line, as 12-digit SHAs") as history:
        chains, tally = history.chains, Counter[str]()
        labels = {label[0]: label for label in history.labels}
        chains.prepare(history.commits)
        for commit in history.commits:
            chain, label = chains.holding(commit)[0], labels.get(short(commit), [])
            is_found = chain.commits[0] == commit and len(chain.links) > 1
            if is_found and label:
                verdict = "exact" if is_exact(chains, chain, label) else "another ending"
            elif is_found:
                verdict = "unlabelled, called reverted"
            elif chain.possible_revert and chain.commits[0] == commit:
                verdict = f"{'labelled' if label else 'unlabelled'}, called possibly reverted"
            else:
                verdict = "labelled, shown as plainly landed" if label else ""
            if verdict not in ("", "exact"):
                found = " ".join(map(short, filter(None, [*chain.commits, chain.possible_revert])))
                print(f"{verdict}: {' '.join(label)} | {found}")
            tally[verdict] += 1
    print(f"{len(history.commits)} commits, {len(labels)} chains labelled")
    for verdict in filter(None, sorted(tally)):
        print(f"{verdict}: {tally[verdict]}")


if __name__ == "__main__":
    main()
