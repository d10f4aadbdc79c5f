"""The commands that the demo runs, and the text that introduces each."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import takewhile

from syncer.errors import ExternalError
from syncer.setup.demo.repositories import Demo


@dataclass(frozen=True)
class Scene:
    """One command of the demo."""

    story: str
    command: str
    status: int = 0
    """The exit status that the story depends on."""
    is_cut: bool = False
    """Whether only the output's first paragraph is shown."""


_FAILING = "--cases ../failing.txt --arch gfx950"

SETUP = Scene("", "init --preset demo")
SCENES = (
    Scene(
        "Last night's sweep found a convolution that fails on gfx950.",
        f"validate {_FAILING}",
        status=1,
        is_cut=True,
    ),
    Scene(
        "Has upstream fixed it? syncer ranks upstream's changes, and proves one by picking it.",
        f"find-fix {_FAILING} --branch fixes",
    ),
    Scene(
        "PR 104 looks useful too. It was reverted twice, so syncer picks its live version.",
        "pick 104 --branch fixes",
    ),
    Scene(
        "The branch is built, and its convolutions run in an emulator of each GPU.",
        "validate fixes",
        is_cut=True,
    ),
    Scene("One more PR applies cleanly, and compiles.", "pick 105 --branch fixes"),
    Scene(
        "But it brings a race, which on a GPU would give wrong numbers only now and then.",
        "validate fixes",
        status=1,
        is_cut=True,
    ),
    Scene("Which pick was it?", "bisect fixes --arch gfx950", is_cut=True),
)


def play(demo: Demo, scene: Scene) -> list[str]:
    """Run a scene's command, and return the lines to show."""
    settings = {
        "XDG_CACHE_HOME": str(demo.root / "cache"),
        "COLUMNS": str(shutil.get_terminal_size((100, 0)).columns),
        "FORCE_COLOR": "1",
        "ROCR_VISIBLE_DEVICES": "-1",  # the story is the same on a machine that has a GPU
    }
    done = subprocess.run(
        [sys.executable, "-P", "-m", "syncer", *shlex.split(scene.command), "--offline"],
        cwd=demo.fork,
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )
    if done.returncode != scene.status:
        raise ExternalError(
            f"The demo stopped, because `syncer {scene.command}` exited with {done.returncode}.\n"
            + _plain(done.stdout + done.stderr)
        )
    rows = done.stdout.splitlines()
    return list(takewhile(_plain, rows)) if scene.is_cut else rows


def _plain(text: str) -> str:
    return re.sub(r"\x1b\[\d+m", "", text)
