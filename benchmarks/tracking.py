"""Time `status`, `scan` and a prerequisite search, a year of LLVM past the base.

python -m benchmarks.tracking [FOLDER]    A folder keeps the made repositories for the next run.
"""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.made_llvm import Writer, first_commit, writing
from benchmarks.shell import SYNCER, git, syncer, vendor
from benchmarks.speed import in_a_folder, median, row, timed

COMMITS = 40_000
WATCHED = "llvm/lib/Part0"
WATCHED_EVERY = 14
REVERTED_EVERY = 33
CANDIDATES = 100
MOST_REFS = 2000


def write_year(out: Writer, commits: int = COMMITS) -> dict[str, list[int]]:
    """7% of the commits are watched, 3% are reverted, and half of those are relanded."""
    tests, sources = first_commit(out)
    out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
    watched, others, (few, many) = sources[:200], sources[200:-2], sources[-2:]
    dice, start = out.random, out.number
    numbers: dict[str, list[int]] = {"watched": [], "few": [], "many": []}
    for step in range(commits):
        if out.number - start >= commits:
            break
        is_watched = step % WATCHED_EVERY == 0
        paths = [dice.choice(watched if is_watched else others)]
        paths += [dice.choice(tests)] if is_watched or step % 4 == 0 else []
        before = {path: list(out.texts[path]) for path in paths}
        title = f"[Made] {out.line().strip()}"
        fix = (
            f"Fixes a crash that came after #{out.number - 50}." if step % 20 == 1 else "Fixes it."
        )
        number = out.commit(
            [out.edit(p, dice.randrange(len(before[p]))) for p in paths], title, fix
        )
        numbers["watched"] += [number] * is_watched
        if step % REVERTED_EVERY == 0:
            after = {path: out.texts[path] for path in paths}
            out.texts |= before
            out.commit(paths, f'Revert "{title}"', f"Reverts llvm/llvm-project#{number}")
            if step % 2:
                out.texts |= after
                out.commit(paths, f'Reland "{title}"')
        if step % 300 == 0 and (done := len(numbers["few"])) <= CANDIDATES:
            # The last edit to one file needs every tenth before it, and to the other, all of them.
            numbers["few"].append(out.commit([out.edit(few, done % 10 * 20)]))
            numbers["many"].append(out.commit([out.edit(many, 0)]))
    return numbers


def in_a_missing_directory(folder: Path) -> None:
    """`status` of PRs that each add a file to a directory which upstream made after the base."""
    upstream, fork = folder / "upstream-with-new-directory", folder / "fork-without-it"
    if not fork.exists():
        with writing(upstream) as out:
            first_commit(out)
            out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
            numbers = [out.commit([out.add(f"llvm/lib/New/{n}.cpp", 20)]) for n in range(MOST_REFS)]
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main")
        syncer(fork, "track", *map(str, numbers))
    first = timed([*SYNCER, "status"], fork)
    warm = median(lambda: timed([*SYNCER, "status"], fork))
    row(f"status, {MOST_REFS} new files", f"{warm:.2f} s warm, {first:.1f} s the first time")


def run(folder: Path) -> None:
    upstream, fork, record = folder / "upstream", folder / "fork", folder / "numbers.json"
    if not record.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        with writing(upstream) as out:
            numbers = write_year(out)
        watch = f'[[watch]]\npaths = ["{WATCHED}"]\n'
        vendor(fork, upstream, git(upstream, "rev-parse", "base"), "main", watch)
        syncer(fork, "track", *map(str, numbers["watched"][:2600:13]))
        syncer(
            fork,
            "pick",
            *map(str, numbers["watched"][:280:14]),
            "--allow-reverted",
            "--with-deps",
            "--branch",
            "develop-next",
        )
        git(fork, "update-ref", "HEAD", "develop-next")
        record.write_text(json.dumps(numbers))
    numbers = json.loads(record.read_text())
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for args, counted in (
        (["status"], "changes"),
        (["scan"], "changes"),
        (["plan", str(numbers["few"][-1]), "--with-deps"], "prerequisites"),
        (["plan", str(numbers["many"][-1]), "--with-deps"], "prerequisites"),
    ):
        argv = [*SYNCER, *args]
        first = timed(argv, fork)
        warm = median(lambda: timed(argv, fork))  # noqa: B023
        found = len(syncer(fork, *args)[counted])
        row(f"{args[0]}, {found} {counted}", f"{warm:.2f} s warm, {first:.1f} s the first time")
    in_a_missing_directory(folder)


if __name__ == "__main__":
    in_a_folder(run)
