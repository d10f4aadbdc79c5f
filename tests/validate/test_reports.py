"""Known failures, shards, and the forms of a report."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from syncer import markup
from tests.support.validation import CASE, SHAPE, TINY, fault, only, toml, tools
from tests.support.world import syncer

THREE = f"conv {SHAPE}"


def known(rocmlir, case, extra=""):
    rocmlir.world.configure(f'[[known_failure]]\ncase = {toml(case)}\nreason = "bug 7"\n{extra}')


@pytest.mark.parametrize("entry", [f"CONV -F 2 {SHAPE}", "conv -F 2 *"])
def test_a_known_failure_does_not_fail_and_is_reported_once_it_passes(rocmlir, entry):
    known(rocmlir, entry, 'gpus = ["gfx950"]')
    rocmlir.break_with(fault("driver", "exit 1", "*bwd_data*"))

    assert only(rocmlir.validate(case=THREE), "failed")["known"] == "bug 7"
    assert rocmlir.validate(case=THREE, arch="gfx942", status=1).json["verdict"] == "failed"
    rocmlir.break_with()
    options = ("--toolchain", rocmlir.path, "--case", THREE, "--arch", "gfx950", "--fresh")
    assert (
        "they pass now:\n  rocmlir on gfx950: conv -F 2"
        in rocmlir.world.syncer("validate", *options).out
    )


def test_known_failures_alone_are_no_pass(rocmlir):
    known(rocmlir, "*")
    rocmlir.break_with(fault("driver", "exit 1"))
    assert rocmlir.validate(status=1).json["verdict"] == "incomplete"

    known(rocmlir, "convfp16 -F 2")
    assert "not a whole case" in rocmlir.validate(status=2).message


@pytest.fixture
def shard(rocmlir):
    rocmlir.world.configure('[validate]\ngpus = ["gfx942", "gfx950"]')

    def run(part, arch=None, case=THREE):
        path = rocmlir.world.root / "reports" / f"{part.replace('/', '-')}-{arch}.json"
        rocmlir.validate("--shard", part, "--report", path, case=case, arch=arch, status=None)
        return path

    return run


def merged(*args, status=0):
    return syncer("report", *args, "--json", status=status)


def cells(ran):
    return sorted((r["arch"], r["case"], r["status"]) for r in ran.json["results"])


def test_shards_divide_the_cases_and_merge_into_the_whole(rocmlir, shard):
    first, *others = shard("1/2"), shard("2/2", "gfx942"), shard("2/2", "gfx950")

    assert len(rocmlir.calls("gen")) == 6
    assert cells(merged(first.parent)) == cells(rocmlir.validate(case=THREE, arch=None))
    assert merged(first, *others).json["verdict"] == "passed"


def test_what_no_report_covers_is_not_run(shard):
    first, second = shard("1/2"), shard("2/2", "gfx942")

    missing = merged(first, second, "--report", first.with_name("merged"), status=1)

    assert (only(missing, "not-run")["arch"], only(missing, "not-run")["case"]) == (
        "gfx950",
        "shard 2/2",
    )
    assert merged(first.with_name("merged"), status=1).json["verdict"] == "incomplete"
    assert ("gfx950", "any shard", "not-run") in cells(merged(second, status=1))
    assert merged(first, second, "--arch", "gfx942").json["verdict"] == "passed"


def test_reports_of_another_tree_or_list_do_not_merge(world, shard):
    first = shard("1/2")
    assert "different case lists" in merged(first, shard("2/2", case=CASE), status=2).message

    world.fork.commit("Change", {"new": "x"})
    assert "different trees" in merged(first, shard("2/2"), status=2).message

    first.write_text(json.dumps({"schema": 1, "verdict": "passed"}))
    assert "not a report" in merged(first, status=2).message


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b", "1/2000"])
def test_a_wrong_shard(world, text):
    assert "I/N" in world.json("validate", "--shard", text, status=2).message


def test_every_form_shows_the_matrix_and_keeps_text_as_text(rocmlir, tmp_path):
    noise = r"printf '::warning::x\n\033[31m error: @alice <b>|#5\n```\n\0' >&2; exit 1"
    rocmlir.break_with(fault("driver", noise, "*bwd_data*gfx950*"))
    markdown, junit = tmp_path / "out/r.md", tmp_path / "out/r.xml"
    options = ("--toolchain", rocmlir.path, "--case", THREE, "--arch", "gfx942,gfx950")

    ran = rocmlir.world.syncer(
        "validate", *options, "--markdown", markdown, "--junit", junit, status=1
    )

    assert (
        "GPU     forward   backward-data  backward-weight  level\n"
        "gfx942  1 passed  1 passed       1 passed         compiled\n"
        "gfx950  1 passed  1 failed       1 passed         compiled\n"
    ) in ran.out
    assert "\x1b" not in ran.out
    assert not any(row.strip().startswith("::") for row in ran.out.splitlines())
    html = MarkdownIt().enable("table").render(markdown.read_text())
    assert "<td>gfx950</td>\n<td>1 passed</td>\n<td>1 failed</td>" in html
    assert "<code>@alice</code> &lt;b&gt;|<code>#5</code>" in html
    assert "```\n\\x00\n</code></pre>" in html
    suites = ElementTree.parse(junit).getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("6", "1")
    assert "syncer validate" in suites.find(".//failure").text


def test_junit_is_never_green_for_an_incomplete_run(rocmlir, tmp_path):
    rocmlir.validate("--require", "gpu", "--junit", tmp_path / "r.xml", status=1)

    assert "level gpu" in ElementTree.parse(tmp_path / "r.xml").find(".//error").get("message")


def test_a_file_that_cannot_be_written_is_found_first(rocmlir, tmp_path):
    assert "Cannot write" in rocmlir.validate("--junit", tmp_path, status=2).message
    assert not rocmlir.calls("gen")


@pytest.mark.parametrize(
    "text",
    ["a|b\\|c", "<script>&amp;", "*x* _y_ [a](b) ![i](j)", "`` ` ``", "12. x", "- $x$ ~~y~~"],
)
def test_markup_renders_as_its_text(text):
    def shown(markdown):
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
        children = [token for token in tokens if token.type == "inline"][-1].children
        assert {child.type for child in children} <= {"text", "code_inline"}
        return "".join(child.content for child in children)

    for form in (markup.prose, markup.code):
        assert shown(form(text)) == text
        assert shown(markup.table([["heading"], [form(text)]])) == text


def test_each_validator_must_cover_each_gpu(world, shard, tmp_path):
    options = ("validate", "--validator", "conv", "--cases", TINY, "--report")
    world.json(*options, tmp_path / "new", "--toolchain", tools(22), "--arch", "gfx942")
    world.json(*options, tmp_path / "old", "--toolchain", tools(19), "--arch", "gfx942")
    assert "different toolchains" in merged(tmp_path / "old", tmp_path / "new", status=2).message

    whole = shard("1/1")
    report = json.loads((tmp_path / "new").read_text())
    report["toolchain"] = json.loads(whole.read_text())["toolchain"]
    (tmp_path / "new").write_text(json.dumps(report))

    assert "conv on gfx950: there is no report" in merged(whole, tmp_path / "new", status=1).message
