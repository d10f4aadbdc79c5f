"""Debian's patches on LLVM's real source: the tree against quilt's, and the time of each command.

    python -m benchmarks.patch_files LLVM DEBIAN_PATCHES

LLVM is a git repository whose HEAD holds the source of Debian's package, and DEBIAN_PATCHES is
that package's debian/patches. Neither is changed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.git.repository import Repository

PATCHES, PIN = "debian/patches", "cmake/llvm-hash.txt"
UNPATCHED = "llvm/lib/Target/AMDGPU/SIISelLowering.cpp"


def run(directory: Path, *argv: str, stdin: str = "") -> str:
    done = subprocess.run(argv, cwd=directory, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(argv)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


class Trial:
    """An upstream with only the patched files checked out, and a fork that pins it."""

    def __init__(self, root: Path, llvm: Path, patches: Path) -> None:
        self.upstream, self.fork = root / "upstream", root / "fork"
        run(root, "git", "clone", "-q", "--shared", "--no-checkout", str(llvm), "upstream")
        run(self.upstream, "git", "update-ref", "refs/heads/main", "HEAD")
        run(self.upstream, "git", "symbolic-ref", "HEAD", "refs/heads/main")
        texts = (file.read_text(errors="replace") for file in patches.rglob("*") if file.is_file())
        named = {path for text in texts for path in re.findall(r"(?m)^\+\+\+ [^/]*/(\S+)", text)}
        patterns = "".join(f"/{path}\n" for path in (*named, UNPATCHED))
        run(self.upstream, "git", "sparse-checkout", "set", "--no-cone", "--stdin", stdin=patterns)
        run(self.upstream, "git", "reset", "-q", "--hard")
        shutil.copytree(patches, self.fork / PATCHES)
        (self.fork / PIN).parent.mkdir()
        (self.fork / PIN).write_text(run(self.upstream, "git", "rev-parse", "HEAD") + "\n")
        for command in ("init -q -b main", "add -A", "commit -qm Start"):
            run(self.fork, "git", *command.split())
        self.syncer("init", "--url", str(self.upstream))

    def syncer(self, *words: str) -> dict[str, list[object]]:
        started = time.perf_counter()
        said = run(self.fork, sys.executable, "-m", "syncer", *words, "--offline", "--json")
        print(f"{words[0]:8}{time.perf_counter() - started:5.1f} s")
        return dict(json.loads(said))

    def compare_with_quilt(self, branch: str) -> None:
        """Stop unless `quilt push -a`, on the branch's pin, gives syncer's tree."""
        run(self.fork, "git", "switch", "-q", branch)
        run(self.upstream, "git", "switch", "-qd", (self.fork / PIN).read_text().strip())
        started = time.perf_counter()
        place = f"QUILT_PATCHES={self.fork / PATCHES}"
        run(self.upstream, "env", place, "quilt", "--quiltrc=-", "push", "-aq")
        print(f"{'quilt':8}{time.perf_counter() - started:5.1f} s")
        shutil.rmtree(self.upstream / ".pc")
        run(self.upstream, "git", "add", "-Af", "--sparse")
        quilts = run(self.upstream, "git", "write-tree")
        run(self.upstream, "git", "switch", "-qf", "main")
        run(self.fork, "git", "switch", "-q", "main")
        fork = Fork.open(Repository(self.fork))
        with open_session(fork) as session:
            if session.vendored_tree(fork.commit(branch)).write() != quilts:
                sys.exit(f"On {branch}, the tree is not quilt's.")
        changed = run(self.fork, "git", "diff", "--name-status", "main", branch)
        print(f"{branch} has quilt's tree. It changes: {' '.join(changed.split()) or 'nothing'}")

    def land(self, subject: str, path: str, old: str, new: str) -> None:
        file = self.upstream / path
        file.write_text(file.read_text().replace(old, new, 1))
        run(self.upstream, "git", "commit", "-qam", subject)


def main(llvm: Path, patches: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = f"{directory}/cache"
        for role in ("AUTHOR", "COMMITTER"):
            os.environ |= {f"GIT_{role}_NAME": "Trial", f"GIT_{role}_EMAIL": "t@example.invalid"}
        trial = Trial(Path(directory), llvm, patches)
        for _ in ("cold", "warm"):
            listed = trial.syncer("carried")["patches"]
        print(f"carried lists {len(listed)} patches")
        trial.compare_with_quilt("main")
        # These move one patch's hunks down, and change the context of another's.
        trial.land("Pad it (#1)", "clang/lib/Driver/ToolChains/Linux.cpp", "\n", "\n\n\n")
        script = "clang/tools/clang-format/clang-format-diff.py"
        trial.land(
            "Reword it (#2)",
            script,
            'argument(\n        "-binary',
            'argument(  #\n        "-binary',
        )
        trial.land("Fix it (#3)", UNPATCHED, "\n", "\n// A fix.\n")
        trial.syncer("status", "3")
        trial.syncer("pick", "3", "--branch", "picked")
        trial.compare_with_quilt("picked")
        run(trial.fork, "git", "merge", "-q", "--ff-only", "picked")
        trial.syncer("bump", "--branch", "bumped")
        trial.syncer("check", "bumped")
        trial.compare_with_quilt("bumped")


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
