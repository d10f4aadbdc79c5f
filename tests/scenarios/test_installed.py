"""The demo, run from a wheel outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.first_release import STORED, key_paths
from tests.support.repos import Repo
from tests.support.world import PREFIX, SYNCER, syncer

PROJECT = Path(__file__).parents[2]


@pytest.mark.exhaustive
def test_the_demo_tells_its_story_from_a_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("syncer", "config"):
        shutil.copytree(PROJECT / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / file, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    [wheel] = (source / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(site)
    shutil.rmtree(source)
    (Path.home() / ".gitconfig").unlink()

    ran = subprocess.run(
        [*SYNCER, "demo", "here", "--json"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )

    assert ran.returncode == 0, ran.stderr
    assert (site / "syncer/presets/rocmlir.toml").is_file()
    story = ran.stderr.splitlines()
    assert len(story) < 80
    verdicts = [row for row in story if row.startswith(("Passed", "Validation failed"))]
    assert verdicts == [
        "Validation failed: 4 cases, on gfx950.",
        "Passed on 7 GPUs at level emulated.",
        "Validation failed: 7 cases, on all 7 GPUs.",
    ]
    assert "Drop barriers" in story[-1]
    released = json.loads((STORED / "json-keys.json").read_text())["demo"]
    assert set(released.split()) <= set(key_paths(json.loads(ran.stdout)))
    fork = Repo(json.loads(ran.stdout)["fork"])
    picked = fork.git("log", "--reverse", "--format=%s", "develop..fixes").splitlines()
    assert [subject[-5:] for subject in picked] == ["#102)", "#103)", " safe", "#105)"]
    changed = fork.git("diff", "--name-only", "develop", "fixes").splitlines()
    assert all(path.startswith(PREFIX) for path in changed)


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    assert "not an empty directory" in syncer("demo", tmp_path, status=2).err
