import pytest

from syncer.config.file import MAX_BYTES, load_config
from syncer.errors import UsageError

CLEAN = """\
[upstream]
repo = "llvm/llvm-project"
branch = "main"

[fork]
repo = "ROCm/rocMLIR"
branch = "develop"
layout = "subtree"
prefix = "external/llvm-project"

[[track]]
ref = "164911"
reason = "gfx950 functional failure"

[validate]
gpus = ["gfx950"]
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "syncer.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", " \n\n"),
        ("[upstream]", "\ufeff[upstream]"),
        ('"external/llvm-project"', '"external/llvm-project/"'),
        ('"external/llvm-project"', '"./external//llvm-project"'),
        ('"llvm/llvm-project"', '"https://github.com/llvm/llvm-project"'),
        ('"llvm/llvm-project"', '"https://github.com/llvm/llvm-project.git/"'),
        ('"llvm/llvm-project"', '"git@github.com:llvm/llvm-project.git"'),
        ('"llvm/llvm-project"', '" github.com/llvm/llvm-project "'),
        ('"164911"', "164911"),
        ('"subtree"', '"Subtree"'),
        ('"gfx950"', '"GFX950"'),
        ('"gfx950"', '"gfx950:sramecc+:xnack-"'),
    ],
)
def test_what_people_type_gives_the_same_result(load, old, new):
    assert load(CLEAN.replace(old, new)) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("prefix =", "prefx =", "unknown key `fork.prefx`. Did you mean `prefix`?"),
        ("layout =", "Layout =", "unknown key `fork.Layout`. Did you mean `layout`?"),
        ("[upstream]", "[upstrem]", "unknown key `upstrem`. Did you mean `upstream`?"),
        ("reason =", "reasn =", "unknown key `track.reasn`. Did you mean `reason`?"),
        ("gpus =", "layout =", "It belongs in [fork]."),
        ('branch = "develop"', "", "`fork.branch` is missing"),
        ('prefix = "external/llvm-project"', "", "needs a prefix"),
        ('"subtree"', '"plain"', 'a prefix needs layout = "subtree"'),
        ('"subtree"', '"tree"', "'subtree', 'plain' or 'pin'"),
        ('"external/llvm-project"', '"../llvm"', "a path inside the fork"),
        ('"llvm/llvm-project"', '"../llvm-project"', "a path goes in `url`"),
        ('"main"', '"--upload-pack=x"', "write a branch name"),
        ('["gfx950"]', '"gfx950"', "must be a list"),
        ('["gfx950"]', "[]", "`validate.gpus` is wrong"),
        ('"gfx950"', '"mi300"', "'mi300' is not a GPU name"),
        ("[[track]]", "[track]", "double brackets"),
        ('"main"', "main", "line 3"),
        ("gpus =", 'validators = ["unit"]\ngpus =', "names unit. Add [validator.unit]"),
        *(
            ("[[track]]", f"{table}\n[[track]]", message)
            for table, message in {
                "[validator.rocmlir]\ncase = []": "`validator.rocmlir.case`. Did you mean `cases`",
                "[validator.unit]": "`validator.unit` needs a `kind`",
                "[validator.lit]\npath = []": "Did you mean `paths`",
                "[validator.rocmlir.build]\nneed = []": "Did you mean `needs`",
                "[validator.command]\nrun = ['ninja']": "Add a `pattern`",
                "[validator.command]\nrun = 'ninja'": "`validator.command.run` must be a list",
                "[validator.command]\nrun = ['x']\npattern = '.*'": "matches empty output",
                "[validator.command]\nrun = ['x']\npattern = '('": "not a regular expression",
                "[validator.jenkins]\njob = 'j'": "which GPUs it ran on",
                "[validator.jenkins]\njob = 'j'\ngpus = ['gfx950']": "told what to build",
                "[validator.jenkins]\njob = 'j'\nurl = 'https://a:b@c'": "without credentials",
                "[build]\ncommands = ['ninja']": "a list of lists",
                "[build]\ncommand = [['ninja']]": "Did you mean `commands`",
                "[launcher]\nmi300 = ['srun']": "not a GPU name",
                "[known_failure]": "double brackets",
            }.items()
        ),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(UsageError) as raised:
        load(CLEAN.replace(old, new))

    assert message in str(raised.value)


def test_another_encoding_is_named(load):
    with pytest.raises(UsageError, match="not UTF-8"):
        load(CLEAN.encode("utf-16"))


def test_the_size_limit(load):
    assert load(CLEAN.ljust(MAX_BYTES, "#")) == load(CLEAN)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        load(CLEAN.ljust(MAX_BYTES + 1, "#"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[upstream]\nrepo =\u00a0"a/b"\n', "NO-BREAK SPACE"),
        ("[upstream]\r\nrepo = \u201ca/b\u201d\r\n", "LEFT DOUBLE QUOTATION MARK"),
        ("```toml\n[upstream]\n```\n", "backticks"),
        ("# Ours\r[upstream]\r", "CR alone"),
    ],
)
def test_what_pasting_did_to_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "syncer.toml").write_bytes(text.encode())

    with pytest.raises(UsageError, match=cause):
        load_config(tmp_path / "syncer.toml")


def test_a_posix_class_is_warned_of_and_the_config_still_opens(load, caplog, recwarn):
    config = load(CLEAN + "[[watch]]\nname = 'gpus'\nsubjects = ['gfx[[:digit:]]+']\n")

    assert config.watch[0].subjects[0].pattern == "gfx[[:digit:]]+"
    assert "`gfx[[:digit:]]+` may not mean what it seems to (possible nested set" in caplog.text
    assert not recwarn.list
