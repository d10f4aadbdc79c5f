"""Running git and syncer apart from the user's own settings and cache."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from syncer.cli.app import run

PREFIX = "external/llvm-project"
SYNCER = [str(Path(sys.executable).with_name("syncer"))]


def isolate(folder: Path) -> None:
    settings = folder / "gitconfig"
    settings.write_text(
        "[user]\nname = Benchmark\nemail = benchmark@example.invalid\n"
        "[gc]\nauto = 0\n[maintenance]\nauto = false\n[safe]\ndirectory = *\n"
    )
    os.environ.update(
        GIT_CONFIG_GLOBAL=str(settings),
        GIT_CONFIG_NOSYSTEM="1",
        XDG_CACHE_HOME=str(folder / "cache"),
    )


def git(where: Path, *args: str | Path, stdin: str | None = None) -> str:
    done = subprocess.run(
        ["git", *args], cwd=where, input=stdin, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RuntimeError(f"git {args} failed: {done.stderr}")
    return done.stdout.strip()


def syncer(fork: Path, *args: str) -> Any:
    """A command's JSON. It runs in this process, which spares thousands of start-ups."""
    out = io.StringIO()
    with redirect_stdout(out), redirect_stderr(io.StringIO()):
        run([*args, "--json", "--offline", "-C", str(fork)])
    return json.loads(out.getvalue())


def vendor(
    fork: Path,
    upstream: Path,
    base: str,
    branch: str,
    extra: str = "",
    repo: str = "llvm/llvm-project",
) -> None:
    """Make a fork that holds `base` under a prefix, in git-subtree's single-parent shape."""
    fork.mkdir()
    git(fork, "init", "-q", "-b", "develop")
    git(fork, "fetch", "-q", "--depth=1", f"file://{upstream}", base)
    git(fork, "read-tree", f"--prefix={PREFIX}/", base)
    message = f"Vendor upstream\n\ngit-subtree-dir: {PREFIX}\ngit-subtree-split: {base}"
    commit = git(fork, "commit-tree", "-m", message, git(fork, "write-tree"))
    git(fork, "update-ref", "HEAD", commit)
    git(fork, "repack", "-adq")
    (fork / ".git/shallow").unlink(missing_ok=True)
    (fork / ".git/FETCH_HEAD").unlink()
    (fork / "syncer.toml").write_text(
        f'[upstream]\nrepo = "{repo}"\nbranch = "{branch}"\nurl = "file://{upstream}"\n'
        f'[fork]\nbranch = "develop"\nlayout = "subtree"\nprefix = "{PREFIX}"\n{extra}'
    )
