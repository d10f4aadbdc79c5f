"""A fork's own IR files."""

import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.kernels import editing_llc
from tests.support.validation import CRASH, by_gpu, only, outcomes, toml, tools

COPY = """define amdgpu_kernel void @copy(ptr addrspace(1) %from, ptr addrspace(1) %to) ATTRIBUTES {
  %value = load volatile i32, ptr addrspace(1) %from
  store i32 %value, ptr addrspace(1) %to
  ret void
}
"""
PLAIN = COPY.replace("ATTRIBUTES ", "")
NO_WAITS = "/s_waitcnt vmcnt/d"


@pytest.fixture
def validate(world):
    def run(files, *options, toolchain=None, settings="", status=0):
        world.fork.write({f"ci/{name}": text for name, text in files.items()})
        table = f'[validator.ir]\nfiles = ["ci/*"]\n{settings}'
        world.configure(f'[validate]\ngpus = ["gfx942", "gfx1100"]\n{table}')
        return world.json(
            "validate", "--toolchain", toolchain or tools(22), *options, status=status
        )

    return run


def test_each_file_is_compiled_for_its_gpus(validate):
    dump = COPY.replace("ATTRIBUTES", '"target-cpu"="gfx942"').replace("\n", "\r\n")

    results = validate({"a.ll": PLAIN, "dump.ll": dump}).json["results"]

    assert [(r["case"], r["arch"], r["level"]) for r in results] == [
        ("ci/a.ll", "gfx942", "compiled"),
        ("ci/a.ll", "gfx1100", "compiled"),
        ("ci/dump.ll", "gfx942", "compiled"),
    ]
    assert all(result["resources"]["vgprs"] > 0 for result in results)


SHADER = "define amdgpu_cs i32 @entry(i32 %a, i32 %b) {\n  %q = udiv i32 %a, %b\n  ret i32 %q\n}\n"


def test_a_file_keeps_its_own_triple(validate, world):
    files = {
        "pal.ll": f'target triple = "amdgcn-amd-amdpal"\n{SHADER}',
        "mesa.ll": f'target triple = "amdgcn-mesa-mesa3d"\n{PLAIN}',
        "bare.ll": f'target triple = "amdgcn--"\n{PLAIN}',
        "unsaid.ll": SHADER.replace("_cs", "_ps"),
    }

    results = validate(files).json["results"]
    careless = editing_llc(world, NO_WAITS, spares_the_object=True)
    broken = validate({}, "--arch", "gfx942", toolchain=careless, status=1)

    assert [(r["level"], r["unchecked"]) for r in results] == [("compiled", None)] * 8
    [mesa] = [result for result in broken.json["results"] if result["case"] == "ci/mesa.ll"]
    assert mesa["rules"] == ["wait-before-read"]
    assert "-mtriple=amdgcn-mesa-mesa3d" in mesa["command"]


def test_ir_that_is_for_another_gpu_is_not_the_compilers_fault(validate):
    operands = "float 1.0, float 1.0, <4 x float> zeroinitializer, i32 0, i32 0, i32 0"
    call = f"call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32({operands})"
    mfma = PLAIN.replace("  store i32 %value", f"  %sums = {call}\n  store <4 x float> %sums")
    hsa = f'target triple = "amdgcn-amd-amdhsa"\n{SHADER.replace("_cs", "_ps")}'

    ran = validate({"a.ll": mfma, "hsa.ll": hsa}, status=1)

    assert [status for status, _ in outcomes(ran)] == ["passed", "error", "error", "error"]
    assert "List the GPUs that it is for" in ran.json["results"][1]["detail"]


def test_a_reproducer_is_fixed_by_a_later_llvm(validate):
    settings = 'gpus = ["gfx942"]\nflags = ["-O0"]\n'
    options = ("--against", tools(19), "--arch", "gfx942")

    ran = validate({"crash.ll": CRASH.read_text()}, *options, settings=settings)

    [change] = ran.json["against"]["changes"]
    assert change["change"] == "fixed"
    old = only(validate({}, "--arch", "gfx942", toolchain=tools(19), settings=settings, status=1))
    assert "Cannot scavenge register" in old["detail"]
    assert (
        b"Cannot scavenge" in subprocess.run(old["command"], shell=True, capture_output=True).stderr
    )


@pytest.mark.exhaustive
def test_bisect_finds_the_commit_that_drops_a_wait(world):
    build = toml([["cp", "tool/llc", "{build}/llc"]])
    world.fork.write({"a.ll": PLAIN})
    world.configure(
        f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n'
        '[validator.ir]\nfiles = ["a.ll"]\n'
    )
    commits = []
    for edit in ("s/^$//", NO_WAITS, f"{NO_WAITS};"):
        editing_llc(world, edit, "tool")
        commits.append(world.fork.commit(edit))

    [finding] = world.json("bisect", "--good", commits[0]).json["findings"]

    assert [suspect["commit"] for suspect in finding["suspects"]] == [commits[1]]
    result = only(world.json("validate", status=1))
    assert result["detail"].startswith("in copy, `global_store_dword")
    assert result["rules"] == ["wait-before-read"]


def test_what_the_checks_do_not_know_is_named_and_is_no_fix(validate, world):
    broken = editing_llc(world, NO_WAITS, "build/a")
    unknown = editing_llc(world, "s/s_waitcnt vmcnt.*/s_set_gpr_idx_idx s0/", "build/b")
    options = ("--arch", "gfx942", "--against", broken)

    ran = validate({"a.ll": PLAIN}, *options, toolchain=unknown)

    assert "do not know the instruction s_set_gpr_idx_idx" in only(ran)["unchecked"]
    assert ran.json["against"]["changes"][0]["change"] == "unknown"
    assert (
        "Unchecked in 1 case on gfx942"
        in world.syncer("validate", "--toolchain", unknown, *options).out
    )


def test_an_unchecked_file_is_no_plain_pass_in_the_headline_or_in_junit(validate, world, tmp_path):
    call = "declare void @other()\n" + PLAIN.replace("  ret", "  call void @other()\n  ret")
    junit, markdown = tmp_path / "junit.xml", tmp_path / "report.md"
    options = ("--arch", "gfx942", "--junit", junit, "--markdown", markdown)

    validate({"a.ll": PLAIN, "call.ll": call}, *options)

    checked, unchecked = ElementTree.parse(junit).iter("testcase")
    assert checked.find("skipped") is None
    assert "s_swappc_b64" in unchecked.find("skipped").get("message")
    assert "Waits and hazards are unchecked in 1 case." in markdown.read_text().splitlines()[0]


def test_a_file_with_barriers_says_that_lds_was_not_checked(validate):
    barrier = PLAIN.replace("  ret", "  call void @llvm.amdgcn.s.barrier()\n  ret")

    results = validate({"a.ll": PLAIN, "b.ll": barrier}, "--arch", "gfx942").json["results"]

    assert ["order LDS" in str(result["held_back"]) for result in results] == [False, True]


def test_a_pull_request_names_an_unchecked_file(world, hub):
    editing_llc(world, "s/s_waitcnt vmcnt.*/s_set_gpr_idx_idx s0/", "tool")
    world.fork.commit("A compiler", {"a.ll": PLAIN})
    build = toml([["cp", "tool/llc", "{build}/llc"]])
    table = '[validator.ir]\nfiles = ["a.ll"]\n'
    world.configure(f'[validate]\ngpus = ["gfx942"]\n[build]\ncommands = {build}\n{table}')
    world.fork.git("checkout", "-qb", "fix")
    world.fork.commit("A change", {"notes": "new"})

    assert "1 unchecked" in world.syncer("validate").out
    assert "waits and hazards unchecked, on gfx942: `a.ll`" in world.json("propose").json["body"]


def test_an_edited_file_is_checked_again(validate):
    def is_reused(text):
        return only(validate({"a.ll": text}, "--arch", "gfx942"))["reused"]

    assert [is_reused(PLAIN), is_reused(PLAIN), is_reused(f"{PLAIN}; more")] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ("define nonsense", "", "llc cannot read ci/a.ll"),
        (
            PLAIN.replace("%value, ptr", "%later, ptr").replace(
                "  ret", "  %later = add i32 %value, 1\n  ret"
            ),
            "",
            "llc cannot read",
        ),
        ("; nothing\n", "", "defines no function"),
        *(
            (PLAIN, f'flags = ["{flag}"]', "does not take these `flags`")
            for flag in ("-no-such-flag", "-O9", "-mattr=+xnak", "-mattr", "--version")
        ),
    ],
)
def test_a_bad_file_or_flag_is_not_the_compilers_fault(validate, text, settings, words):
    ran = validate({"a.ll": text}, "--arch", "gfx942", settings=settings, status=1)

    assert by_gpu(ran) == {"gfx942": ("error", None)}
    assert words in only(ran)["detail"]


@pytest.mark.parametrize(
    ("files", "settings", "words"),
    [
        ({}, "", "matches no file"),
        ({"a.bc": b"BC\xc0\xde"}, "", "llvm-dis"),
        ({"a.ll": 'target triple = "x86_64-linux-gnu"'}, "", "not for an AMD GPU"),
        ({"a.ll": 'target triple = "amdgpu9.0a-amd-amdhsa"'}, "", "gfx90a, so it is not for"),
        ({"a.ll": PLAIN}, 'gpus = ["gfx950"]', "Add that to validate.gpus"),
        ({"a.ll": COPY.replace("ATTRIBUTES", '"target-cpu"="gfx90a"')}, "", '"target-cpu" gfx90a'),
        ({"a.ll": PLAIN}, 'flags = ["-mcpu=gfx90a"]', "List the GPUs in `gpus`"),
        ({"a.ll": PLAIN}, 'flags = ["-O0 -g"]', "each flag as one word"),
    ],
)
def test_a_table_that_would_check_less_than_it_says_is_refused(validate, files, settings, words):
    assert words in validate(files, settings=settings, status=2).message
