"""The commands of the tutorial, the recipes and the README's picture print what those show.

`make manual` sets REWRITE_MANUAL, which writes the real output into the pages instead.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.manual import picture
from tests.manual.pages import as_shown, cut_like, json_examples, steps, with_outputs
from tests.support.fork_hub import ForkHub
from tests.support.repos import Repo
from tests.support.servers import FakeGitHub

DOCS = Path(__file__).parents[2] / "docs"
SHOWN_ROOT = "/tmp/tutorial"


def sections(page):
    return re.split(r"(?m)^(?=## )", (DOCS / page).read_text())


class Reader:
    """Types commands into a shell. GitHub is the stand-in, and has the fork once it is pushed."""

    def __init__(self, directory, github):
        self.root, self.cwd, self.github = directory / "tutorial", directory, github
        self.env = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "COLUMNS": "100",
            "ROCR_VISIBLE_DEVICES": "-1",
            "GITHUB_API_URL": github.url,
            **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-02-01T12:00:00Z"),
        }

    def type(self, command):
        command = command.replace(SHOWN_ROOT, str(self.root))
        if command.startswith("cd "):
            self.cwd /= command.removeprefix("cd ")
            return ""
        if command.startswith("git remote add origin "):
            assert not self.github.requests, "until here, the pages promise to need no network"
            world = SimpleNamespace(root=self.root, fork=Repo(self.cwd))
            self.github.fork = ExampleHub(self.github, world)
            self.env["GITHUB_TOKEN"] = ExampleHub.TOKEN
            return ""
        done = subprocess.run(
            command, shell=True, cwd=self.cwd, env=self.env, capture_output=True, text=True
        )
        errors = re.sub(r"(?m)^(\x1b\[2m)?- .*\n", "", done.stderr)  # without the progress
        status = f"[exit status {done.returncode}]\n" if done.returncode else ""
        output = (done.stdout + errors + status).replace(str(self.root), SHOWN_ROOT)
        return re.sub(r"(?m) +$", "", output)

    def follow(self, page, text):
        outputs = [as_shown(self.type(step.command), step.shown) for step in steps(text)]
        real = with_outputs(text, outputs)
        if os.environ.get("REWRITE_MANUAL"):
            (DOCS / page).write_text((DOCS / page).read_text().replace(text, real))
        else:
            assert real == text, "If the new output is right, run `make manual`."


class ExampleHub(ForkHub):
    REPO = "you/fork"


@pytest.fixture
def reader(tmp_path):
    github = FakeGitHub(None)
    yield Reader(tmp_path, github)
    github.close()
    assert github.fork or not github.requests


@pytest.mark.exhaustive
def test_the_tutorial(reader):
    reader.follow("tutorial.md", (DOCS / "tutorial.md").read_text())

    subjects = reader.github.fork.repo.git("log", "--format=%s", "develop")
    assert "#103" in subjects and "#105" not in subjects


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "recipe", sections("recipes.md")[1:], ids=lambda text: text.split("\n")[0][3:]
)
def test_a_recipe(reader, recipe):
    reader.follow("recipes.md", sections("recipes.md")[0])
    reader.follow("recipes.md", recipe)


@pytest.mark.exhaustive
def test_the_json_examples(reader):
    reader.follow("recipes.md", sections("recipes.md")[0])
    examples = json_examples((DOCS / "json.md").read_text())

    assert len(examples) == 4
    for command, shown in examples.items():
        real, _ = json.JSONDecoder().raw_decode(reader.type(command))
        assert cut_like(real, shown) == shown


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in (DOCS.parent / "README.md", *DOCS.iterdir()):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if file.is_file() else []
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            if not file.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []


@pytest.mark.exhaustive
def test_the_picture(reader):
    reader.follow("recipes.md", sections("recipes.md")[0])
    reader.env["FORCE_COLOR"] = "1"

    drawn = picture.draw({command: reader.type(command) for command in picture.COMMANDS})

    if os.environ.get("REWRITE_MANUAL"):
        (DOCS / "demo.svg").write_text(drawn)
    assert picture.words(drawn) == picture.words((DOCS / "demo.svg").read_text())
    assert "cures conv on gfx950" in picture.words(drawn)


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("a 1\n\nb\nc\n", True),
        ("a ...\n...\nc\n", True),
        ("a 1\n...\n", True),
        ("a 2\n...\n", False),
        ("a 1\n\nc\n", False),
        ("...\nc\nb\n", False),
        ("a 1\n\nb\nc\nd\n", False),
        ("", False),
    ],
)
def test_only_an_ellipsis_hides_a_difference(shown, is_right):
    assert (as_shown("a 1\n\nb\nc\n", shown) == shown) is is_right
