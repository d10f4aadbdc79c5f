"""Time a bump at LLVM's size, beside `git subtree pull --squash`.

python -m benchmarks.bump [FOLDER]    A folder keeps the made repositories for the next run.
"""

import shutil
import sys
from collections import Counter
from pathlib import Path

from benchmarks.made_llvm import first_commit, writing
from benchmarks.shell import PREFIX, SYNCER, git, syncer, vendor
from benchmarks.speed import in_a_folder, median, row, timed

COMMITS = 4000
ABSORBED, REVERTED, AHEAD, LOCAL = 20, 5, 15, 10


def make_upstream(path: Path) -> tuple[list[int], list[str]]:
    """The PRs to pick, and the files for local patches. Upstream also edits each of those files."""
    with writing(path) as out:
        tests, sources = first_commit(out)
        out.random.shuffle(sources)
        out.stream.write(b"reset refs/tags/base\nfrom refs/heads/main\n")
        ours = sources[: ABSORBED + REVERTED + AHEAD + LOCAL]
        picks, start, waiting = [], out.number, list(ours)

        def change(source: str) -> int:
            test = out.add(f"llvm/test/CodeGen/AMDGPU/new-{out.number}.ll", 30)
            return out.commit([out.edit(source, 200), test])

        for index in range(ABSORBED + REVERTED):
            source = waiting.pop()
            before = out.texts[source][200]
            picks.append(change(source))
            if index < REVERTED:
                out.texts[source][200] = before
                out.commit(
                    [source], f"Revert #{picks[-1]}", f"Reverts llvm/llvm-project#{picks[-1]}"
                )
                out.stream.write(f"D llvm/test/CodeGen/AMDGPU/new-{picks[-1] - 1}.ll\n".encode())
        for source in ours:
            out.commit([out.edit(source, 1)])
        while out.number - start < COMMITS:
            touched = [*out.random.sample(tests, 2), out.random.choice(sources)]
            out.commit([out.edit(path, 1) for path in touched])
        out.stream.write(b"reset refs/tags/target\nfrom refs/heads/main\n")
        picks += (change(waiting.pop()) for _ in range(AHEAD))
    git(path, "repack", "-adq")
    return picks, waiting


def make_fork(fork: Path, upstream: Path, picks: list[int], local: list[str]) -> None:
    base = git(upstream, "rev-parse", "base")
    vendor(fork, upstream, base, "main")
    # As `git subtree add --squash` leaves it.
    squash = git(fork, "commit-tree", "-m", git(fork, "log", "--format=%B"), f"HEAD:{PREFIX}")
    first = git(fork, "commit-tree", "-m", "Start", git(fork, "mktree", stdin=""))
    git(
        fork,
        "reset",
        "-q",
        "--hard",
        git(fork, "commit-tree", "-m", "Add", "-p", first, "-p", squash, "HEAD:"),
    )
    flags = ("--branch", "develop", "--allow-reverted")
    if "error" in (picked := syncer(fork, "pick", *map(str, picks), *flags)):
        raise RuntimeError(picked["error"])
    for path in local:
        with (fork / PREFIX / path).open("a") as file:
            file.write("The fork's own line.\n")
        git(fork, "commit", "-qm", f"Adapt {path}", f"{PREFIX}/{path}")
    git(fork, "repack", "-adq")


def run(folder: Path) -> None:
    upstream, by_hand, fork = (folder / name for name in ("upstream", "by-hand", "fork"))
    pristine = folder / "pristine"
    if not pristine.exists():
        print("Making the repositories, which takes a few minutes.", file=sys.stderr)
        make_fork(by_hand, upstream, *make_upstream(upstream))
        shutil.copytree(by_hand / ".git", pristine / ".git")
        shutil.copy(by_hand / "syncer.toml", pristine)
    target = git(upstream, "rev-parse", "target")

    def fresh(verb: str) -> float:
        shutil.rmtree(fork, ignore_errors=True)
        shutil.copytree(pristine, fork)
        return timed([*SYNCER, verb, target, *(["--branch", "bump"] * (verb == "bump"))], fork)

    shutil.rmtree(folder / "cache", ignore_errors=True)
    row("carried, from an empty cache", f"{fresh('carried'):.1f} s")
    row("carried", f"{median(lambda: fresh('carried')):.1f} s")
    row("bump, fetching the new files", f"{fresh('bump'):.1f} s")
    row("bump", f"{median(lambda: fresh('bump')):.1f} s")
    before, after = (syncer(fork, "carried", target, "--branch", b) for b in ("develop", "bump"))
    fates = Counter(patch["cause"] or patch["next"] for patch in before["patches"])
    row(f"across {before['commits']} commits", str(dict(fates)))
    if after["unexplained"] or len(after["patches"]) != AHEAD + LOCAL:
        raise RuntimeError(f"The bump kept the wrong patches: {after}")

    pull = ["git", "subtree", "pull", "--squash", "-P", PREFIX, "-m", "Sync", f"file://{upstream}"]
    for name in ("subtree pull, fetching", "subtree pull, fetched already"):
        if name.endswith("fetching"):
            shutil.rmtree(by_hand / ".git/objects")
            shutil.copytree(pristine / ".git/objects", by_hand / ".git/objects")
            git(by_hand, "update-ref", "-d", "refs/tags/target")
        git(by_hand, "status")
        row(name, f"{timed([*pull, 'target'], by_hand):.1f} s")
        rows = [
            set(git(r, "ls-tree", "-r", b).splitlines())
            for r, b in ((by_hand, "HEAD"), (fork, "bump"))
        ]
        git(by_hand, "reset", "-q", "--hard", "HEAD^")
    # Each reverted pick leaves its source file and its test.
    row("files that only git leaves", str(len(rows[0] - rows[1])))


if __name__ == "__main__":
    in_a_folder(run)
