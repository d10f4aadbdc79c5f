"""Compare the follow-ups and mentions that syncer finds in a real history with labelled ones."""

from collections import Counter

from benchmarks.real_history import from_command_line
from syncer.git.objects import ObjectId, short
from syncer.upstream.chains import Chains


def place_of(chains: Chains, later: ObjectId, named: ObjectId) -> str:
    """The list in which the `status` of one commit shows a later one."""
    held_by = chains.holding(named)
    if any(later in chain.commits for chain in held_by):
        return "chain"
    if any(later == follow_up.commit for follow_up in chains.follow_ups([named])):
        return "follow_ups"
    return "mentions" if later in chains.mentions(held_by) else "nowhere"


def main() -> None:
    tally = Counter[tuple[str, str]]()
    with from_command_line(__doc__, "LATER NAMED fix|follow-up|other, one a line") as history:
        whole = {short(commit): commit for commit in history.commits}
        history.chains.prepare(whole[named] for _, named, _ in history.labels)
        for later, named, label in history.labels:
            place = place_of(history.chains, whole[later], whole[named])
            tally[label, place] += 1
            if (place == "follow_ups") != (label != "other"):
                print(f"{later} {named} {label}, found in {place}")
    for (label, place), number in sorted(tally.items()):
        print(f"{label} in {place}: {number}")
    fixes = sum(number for (label, _), number in tally.items() if label == "fix")
    taken = sum(number for (_, place), number in tally.items() if place == "follow_ups")
    print(
        f"fixes found: {tally['fix', 'follow_ups'] / fixes:.0%}; "
        f"precision: {1 - tally['other', 'follow_ups'] / taken:.0%}; "
        f"at least mentioned: {1 - tally['fix', 'nowhere'] / fixes:.0%}"
    )


if __name__ == "__main__":
    main()
