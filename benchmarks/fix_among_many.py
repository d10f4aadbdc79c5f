"""`find-fix` on LLVM 19's real back end, where the fix for 164911 lies among 200 upstream PRs.

    python -m benchmarks.fix_among_many LLVM_SOURCE DIR [--seed N]

The other 199 PRs are made up. Each adds a harmless statement to one function, drawn evenly from the
functions of the back end that have a comment, so a large file gets many PRs. Its title and body
are that function's name and comment. A third say that they fix something, and half add a test.

The build is a relinked `llc`, which compiles the files that differ from the base, as a warm build
would. CXX and LDFLAGS choose the tools. DIR keeps the fork's build between runs.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.back_end_faults import FIX
from benchmarks.real_llvm import BACK_END, TESTS, commit, edited, kernel, prepared
from benchmarks.relinked_llc import TABLES, ninja_file
from benchmarks.shell import SYNCER, git

PULLS = 200
TITLE = "[AMDGPU] Add an implicit use of the whole tuple (#164911)"
CASE = (
    "convfp16 -F 1 -f NCHW -I NCHW -O NCHW -n 2 -c 14 -H 6 -W 5 -k 100 -y 3 -x 2 -p 1 -q 1 -g 2 "
    "--form spill --tiles 3x4 --vgprs 40"
)
_FUNCTION = re.compile(
    r"^((?://.*\n)+)(?![^\n]*constexpr)[A-Za-z][^;{}()=#]*?(\w+)\([^;{}]*\)(?: const)? \{\n", re.M
)
_VERBS = ("Fix", "Fix a crash in", "Simplify", "Extend", "Handle more cases in", "Rework")
_TEST = "; RUN: llc -mtriple=amdgcn -mcpu=gfx942 < %s | FileCheck %s\n; CHECK: s_endpgm\n"


def write_rules() -> None:
    """Write ninja's rules in a checkout. The build runs this."""
    changed = git(Path(), "diff", "--name-only", "--relative=" + BACK_END, "base").split()
    Path("build/relink.ninja").write_text(ninja_file(changed))


def can_be_relinked(text: str) -> bool:
    """Whether a file does without the tables that the relinked build does not generate."""
    tables = set(re.findall(r"AMDGPUGen(\w+)\.inc", text))
    return tables <= set(TABLES) and not re.search(r"R600|(ISelDAGToDAG|Selector)\.h", text)


def make_upstream(source: Path, upstream: Path) -> None:
    for part in (BACK_END, "llvm/tools/llc"):
        shutil.copytree(source / part, upstream / part, copy_function=shutil.copyfile)
    for table in source.glob("llvm/include/**/*.td"):
        (copy := upstream / table.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(table, copy)
    subprocess.run(["chmod", "-R", "u+w", upstream], check=True)
    git(upstream, "init", "-q", "-b", "main")
    git(upstream, "add", ".")
    git(upstream, "commit", "-qm", "LLVM 19's AMDGPU back end")
    git(upstream, "tag", "base")


def land_pulls(upstream: Path, chance: random.Random) -> None:
    git(upstream, "reset", "-q", "--hard", "base")
    (upstream / TESTS).mkdir(parents=True, exist_ok=True)
    texts = {file: file.read_text() for file in sorted((upstream / BACK_END).glob("*.cpp"))}
    functions = [
        (file, found)
        for file, text in texts.items()
        if can_be_relinked(text)
        for found in _FUNCTION.finditer(text)
    ]
    place_of_fix, chosen = chance.randrange(PULLS), chance.sample(functions, PULLS)
    for index, (file, found) in enumerate(chosen):
        number = 164911 + index - place_of_fix
        test = {f"{TESTS}/pr{number}.ll": _TEST + kernel("new")}
        if index == place_of_fix:
            fix = edited(upstream, f"{BACK_END}/{FIX.file}", FIX.pattern, FIX.new)
            commit(upstream, TITLE, fix | test)
            continue
        statement = f"  [[maybe_unused]] volatile int Change{number} = 0;\n"
        text = file.read_text().replace(found[0], found[0] + statement, 1)
        comment = re.sub(r"(?m)^/+ ?", "", found[1])
        message = f"[AMDGPU] {chance.choice(_VERBS)} {found[2]} (#{number})\n\n{comment}"
        files = {str(file.relative_to(upstream)): text}
        commit(upstream, message, files | (test if chance.random() < 0.5 else {}))
    names = [file.name for file, _ in chosen]
    print(f"The PRs edit {len(set(names))} files. {names.count(FIX.file)} others edit {FIX.file}.")


def make_fork(upstream: Path, fork: Path) -> None:
    git(fork.parent, "clone", "-q", upstream, fork)
    rules = [sys.executable, "-c", "from benchmarks.fix_among_many import *; write_rules()"]
    (fork / "syncer.toml").write_text(
        '[upstream]\nrepo = "llvm/llvm-project"\nurl = "../upstream"\n'
        '[fork]\nbranch = "main"\nlayout = "plain"\n'
        f"[build]\ncommands = {json.dumps([rules, ['ninja', '-f', 'build/relink.ninja']])}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="LLVM_SOURCE", type=Path)
    parser.add_argument("directory", metavar="DIR", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--prepare", action="store_true", help="stop once the fork is built")
    args = parser.parse_args()
    directory = prepared(args.directory)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    upstream, fork = directory / "upstream", directory / "fork"
    if not upstream.exists():
        make_upstream(args.source, upstream)
        make_fork(upstream, fork)
    land_pulls(upstream, random.Random(args.seed))
    options = ["--case", CASE, "--arch", "gfx942", "--offline", "-C", str(fork)]
    subprocess.run([*SYNCER, "validate", *options, "--fresh"], check=False)
    if not args.prepare:
        # No pick has been compiled before.
        shutil.rmtree(directory / "ccache", ignore_errors=True)
        start = time.perf_counter()
        subprocess.run([*SYNCER, "find-fix", *options, "--fresh"], check=True)
        print(f"From the failing line to a proved branch: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
