"""`--build`, with a real C compiler."""

import json

import pytest

from tests.support.repos import numbered
from tests.support.review import checking, configure, tracking
from tests.support.schedule import assert_writes_nothing, run
from tests.support.world import PREFIX, require

HEADER, LIBRARY, TOOL = "llvm/include/util.h", "llvm/lib/util.c", "llvm/tools/tool.c"
COMMAND = f"cd {PREFIX}/llvm && cc -Werror -Wall -Iinclude lib/util.c tools/tool.c -o /dev/null"
BUILD = f"[build]\ncommands = [{json.dumps(['sh', '-c', COMMAND])}]\n"


def header(*declarations):
    return "int old(int);\n" + "".join(f"{line}\n" for line in declarations)


def tool(expression, *includes):
    lines = [f'#include "{name}"' for name in ("util.h", *includes)]
    filler = "".join(f"// {line}\n" for line in numbered("tool").splitlines())
    return "\n".join(lines) + f"\n{filler}int main(void) {{ return {expression}; }}\n"


OLD = "int old(int x) { return x; }\n"


@pytest.fixture
def world(bare_world):
    require("cc")
    bare_world.upstream.commit("Add a tool", {HEADER: header(), LIBRARY: OLD, TOOL: tool("old(0)")})
    return bare_world.vendor(config=BUILD)


@pytest.fixture
def pair(world):
    """PR 3 uses a macro of PR 1, and PR 2 only speaks of it."""
    supplier = world.land(1, {HEADER: header("#define LIMIT 0")}, "Add a limit")
    world.land(2, {"llvm/include/notes.h": "// See LIMIT.\n"}, "Add notes")
    return supplier, world.land(3, {TOOL: tool("LIMIT")}, "Use the limit")


def test_the_commit_that_supplies_a_name_is_taken_and_says_so(world, pair):
    supplier, wanted = pair

    ran = world.pick(3, "--build", "--with-deps")

    assert ran.commits == [supplier, wanted]
    assert ran.reasons[0] == f"{wanted[:12]} needs it for LIMIT"
    assert (ran.json["build"]["status"], ran.json["build"]["builds"]) == ("built", 2)
    message = world.fork.git("log", "-1", "--format=%B", "fix^")
    assert f"Upstream-Needed-By: {wanted} for LIMIT" in message


@pytest.mark.exhaustive
def test_without_deps_it_is_only_named_and_a_second_pick_takes_it(world, pair):
    supplier, wanted = pair

    ran = world.pick(3, "--build", status=1)

    assert ran.commits == [wanted]
    assert [(p["commit"], p["name"]) for p in ran.json["prerequisites"]] == [(supplier, "LIMIT")]
    assert "does not build" in ran.message
    assert world.pick(3, "--build", "--with-deps").actions == ["pick", "skip"]


@pytest.mark.exhaustive
def test_a_search_that_fails_adds_none_of_its_guesses(world):
    supplier = world.land(1, {HEADER: header("#define LIMIT nowhere")})
    wanted = world.land(2, {TOOL: tool("LIMIT")})

    ran = world.pick(2, "--build", "--with-deps", status=1)

    assert (ran.commits, len(world.picks())) == ([wanted], 1)
    assert [guess["commit"] for guess in ran.json["build"]["tried"]] == [supplier]
    assert "nowhere" in ran.json["build"]["last_error"]


def test_build_needs_its_table(world, pair):
    world.configure()

    assert "needs a [build]" in world.plan(3, "--build", status=2).message


def test_validate_names_the_likely_commit_and_a_command_that_works(world, pair):
    supplier, _ = pair
    configure(world, validating=BUILD + checking("echo fine"))
    world.pick(3)

    [failure, *_] = world.json("validate", "fix", status=1).json["results"]

    assert failure["likely_needs"] == [f"{supplier[:12]} Add a limit (#1), for LIMIT"]
    assert "It builds." in world.syncer(*failure["remedy"].split()[1:]).out
    assert "LIMIT" in world.read(HEADER)


@pytest.mark.exhaustive
def test_a_header_then_a_definition_and_their_own_prerequisites(world):
    commits = [
        world.land(1, {"llvm/include/new.h": "int fresh(void);\n"}),
        world.land(2, {LIBRARY: OLD + "int fresher(void) { return 1; }\n"}),
        world.land(3, {LIBRARY: OLD + "int fresh(void) { return 1; }\n"}),
        world.land(4, {TOOL: tool("fresh()", "new.h")}),
    ]

    ran = world.syncer("plan", 4, "--build", "--with-deps")

    order = [row.split()[1] for row in ran.out.splitlines() if row.lstrip().startswith("pick ")]
    assert order == [commit[:12] for commit in (commits[3], *commits[:3])]
    assert "needs it for new.h" in ran.out and "needs it for fresh" in ran.out
    assert "took 3 builds" in ran.out
    assert not world.fork.git("branch", "--list", "syncer/*")


@pytest.mark.exhaustive
def test_a_reverted_supplier_gives_way_to_its_reland(world):
    world.land(1, {HEADER: header("#define LIMIT 1")}, "Add a limit")
    wanted = world.land(2, {TOOL: tool("LIMIT")})
    world.upstream.git("revert", "--no-edit", "HEAD^")
    reland = world.land(3, {HEADER: header("#define LIMIT 0")}, 'Reland "Add a limit"')

    assert world.plan(2, "--build", "--with-deps").commits == [wanted, reland]


@pytest.mark.exhaustive
def test_a_changed_signature(world):
    files = {HEADER: "int old(int,\n  int);\n", LIBRARY: OLD.replace("int x", "int x, int y")}
    supplier = world.land(1, files)
    wanted = world.land(2, {TOOL: tool("old(0, 0)")})

    assert world.plan(2, "--build", "--with-deps").commits == [supplier, wanted]


@pytest.mark.exhaustive
def test_an_error_that_names_nothing_needs_the_commit_that_wrote_the_lines_above(world):
    def library(result, last=""):
        body = "".join(f"  old({n});\n" for n in range(9))
        return f"{OLD}{result} work(void) {{\n{body}{last}}}\n"

    base = world.land(1, {LIBRARY: library("void")})
    supplier = world.land(2, {LIBRARY: library("int")})
    wanted = world.land(3, {LIBRARY: library("int", "  return 1;\n")})

    assert world.plan(1, 3, "--build", "--with-deps").commits == [base, supplier, wanted]


@pytest.mark.exhaustive
def test_a_deletion_needs_the_commit_that_removed_the_last_use(world):
    supplier = world.land(1, {TOOL: tool("0")})
    wanted = world.land(2, {HEADER: "\n"})

    assert world.plan(2, "--build", "--with-deps").commits == [supplier, wanted]


@pytest.mark.exhaustive
def test_a_guess_that_did_not_help_is_taken_out_again(world):
    world.land(1, {"llvm/tools/tool.h": "#define LIMIT 1\n"})
    supplier = world.land(2, {HEADER: header("#define LIMIT 0")})
    wanted = world.land(3, {TOOL: tool("LIMIT")})

    ran = world.plan(3, "--build", "--with-deps")

    assert (ran.commits, ran.json["build"]["builds"]) == ([supplier, wanted], 4)


@pytest.mark.exhaustive
def test_the_builds_are_bounded(world):
    world.configure(f"{BUILD}[pick]\nmax_builds = 2\n")
    world.land(1, {"llvm/include/new.h": "#define LIMIT DEEPER\n"})
    world.land(2, {HEADER: header("#define DEEPER 0")})
    world.land(3, {TOOL: tool("LIMIT", "new.h")})

    ran = world.syncer("plan", 3, "--build", "--with-deps", status=1)

    assert "its bound of 2 builds" in ran.out


@pytest.mark.exhaustive
def test_a_target_that_does_not_build_starts_no_search(world, pair):
    world.patch("Break it", {LIBRARY: "int x = LIMIT;\n"})

    ran = world.plan(3, "--build", "--with-deps", status=1)

    assert (ran.json["build"]["status"], ran.json["build"]["builds"]) == ("broken", 1)
    assert "develop does not build here either" in ran.message


@pytest.mark.exhaustive
def test_a_conflict_is_not_built(world, pair):
    world.patch("Ours", {TOOL: tool("1")})

    assert world.plan(3, "--build", status=3).json["build"]["status"] == "not-run"


@pytest.mark.exhaustive
@pytest.mark.parametrize("with_deps", [False, True])
def test_run_names_or_takes_what_a_build_needs(world, pair, hub, with_deps):
    supplier, _ = pair
    schedule = f"[schedule]\nwith_deps = {json.dumps(with_deps)}\n"
    configure(world, tracking(3) + schedule, validating=BUILD + checking("echo fine"))

    [branch] = run(world, status=None).json["branches"]

    if with_deps:
        assert (branch["state"], branch["verdict"]) == ("open", "passed")
        assert hub.tracker.pulls[0].title == "[UPSTREAM] Use the limit, with 1 prerequisite"
        assert "prerequisite, for `LIMIT`: Add a limit" in hub.tracker.pulls[0].body
        assert_writes_nothing(world, hub)
    else:
        assert branch["state"] == "attention"
        assert f"It likely needs {supplier[:12]}" in json.dumps(branch)
        assert "--build --with-deps --branch syncer/auto/pr-3" in json.dumps(branch)
