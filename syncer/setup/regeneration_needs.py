"""What `pick.regenerate` names, and neither this machine nor the fork has."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from syncer.fork.session import Session
from syncer.git.objects import under


def missing_tools(session: Session) -> Iterator[str]:
    """The command's program, and the scripts and tools among its arguments, that do not exist."""
    fork = session.fork
    tree = session.vendored_tree(fork.commit(fork.target))
    for place, word in enumerate(fork.config.pick.regenerate):
        written = word.partition("=")[2] if word.startswith("-") else word
        # A `sh -c` script is no path, though it may start with one.
        if place and " " in written:
            continue
        name = written.replace("{fork}", str(fork.config_path.parent))
        name = name.removeprefix(under("{worktree}", fork.prefix) + "/")
        if name.startswith("/"):
            exists = shutil.which(name) if place == 0 else Path(name).exists()
        elif place == 0 and "/" not in name:
            exists = shutil.which(name)
        elif name.startswith(("{worktree}", "../")):
            continue
        else:
            # The command runs in the vendored tree. Other words may be anything.
            is_script = place == 0 or name.endswith(".py")
            exists = not is_script or bool(tree.file(os.path.normpath(name)))
        if not exists:
            yield written
