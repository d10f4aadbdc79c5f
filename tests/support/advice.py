"""Finding the commands that syncer advises, and running them as they are printed."""

import re
import shlex

from tests.support.repos import Repo
from tests.support.world import syncer


def commands_in(text):
    """The commands in backticks, in a block of Markdown, or after Next or Then."""
    command = r"(?:syncer|git|cd) [^`\n]*?"
    forms = rf"`({command})`|(?:^ *|(?:Next|next|Then|of it):? +)({command})(?:  #.*)?$"
    return ["".join(found).strip() for found in re.findall(forms, text, re.MULTILINE)]


def advice(ran, start):
    """The one command that starts so, of those that a run printed."""
    text = ran if isinstance(ran, str) else f"{ran.out}\n{ran.err}"
    found = {command for command in commands_in(text) if command.startswith(start)}
    assert len(found) == 1, (start, text)
    return found.pop()


def follow(repo, command, status=0):
    """Run commands joined by `&&`. The last ends with `status`, and its output is returned."""
    *earlier, last = command.split(" && ")
    for part in earlier:
        if part.startswith("cd "):
            repo = Repo(shlex.split(part)[1])
        else:
            follow(repo, part)
    program, *words = shlex.split(last)
    if program == "syncer":
        return syncer(*words, "-C", repo.path, status=status)
    done = repo.run(*words, env={"GIT_EDITOR": "true"})
    assert (program, done.returncode) == ("git", status), (command, done.stdout, done.stderr)
    return done
