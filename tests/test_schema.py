import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.support.world import syncer

PROJECT = Path(__file__).parents[1]
SCHEMA = json.loads((PROJECT / "config/syncer.schema.json").read_text())
LEAST = '[upstream]\nrepo = "llvm/llvm-project"\n[fork]\nbranch = "main"\nlayout = "plain"\n'


def accepts(text):
    return Draft202012Validator(SCHEMA).is_valid(tomllib.loads(text))


def test_the_shipped_schema_is_current():
    assert json.loads(syncer("schema").out) == SCHEMA, "The config has changed: run `make schema`."


def test_it_accepts_the_presets_old_and_new():
    presets = [*PROJECT.glob("config/*.toml"), *PROJECT.glob("tests/data/first-release/*.toml")]

    assert len(presets) >= 8
    assert [preset.name for preset in presets if not accepts(preset.read_text())] == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("[[track]]\nref = 161996", True),
        ('[validator.lit]\nkind = "command"\nrun = ["x"]\npattern = "ok"', True),
        ('[validator.lit]\nrun = ["x"]', False),
        ("[validator.mine]\npaths = []", False),
        ('[validator.mine]\nkind = "jenkins"', False),
        ("[schedule]\nmax_opne = 1", False),
        ("[schedule]\nmax_open = 0", False),
        ('[validate]\nrequire = "more"', False),
    ],
)
def test_it_judges_as_syncer_does(text, is_valid):
    assert accepts(LEAST + text) is is_valid
