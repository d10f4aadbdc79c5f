"""A fork whose build and check are a line of shell each, for tests of what comes after them."""

from tests.support.repos import numbered
from tests.support.validation import toml
from tests.support.world import A, B, C


def checking(script):
    argv = toml(["sh", "-c", f"{script} # {{arch}}"])
    return f'[validator.check]\nkind = "command"\nrun = {argv}\npattern = "fine"\n'


BUILD = '[build]\ncommands = [["sh", "-c", "echo >> {fork}/../builds"]]\n'
VALIDATING = BUILD + checking("! grep -rs BROKEN external llvm | grep . && echo fine")
ACTIONS = '[validator.gpus]\nkind = "actions"\npoll = 0.01\n'


def configure(world, extra="", gpus=("gfx942", "gfx950"), validating=VALIDATING):
    world.configure(f"[validate]\ngpus = {toml(gpus)}\n{validating}{extra}")


def tracking(*refs, **keys):
    more = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
    return "".join(f'[[track]]\nref = "{ref}"\n{more}' for ref in refs)


def edit(path, **lines):
    return {path: numbered(path[-5], **lines)}


def land_three(world):
    return [world.land(n, edit(path, l5="theirs")) for n, path in enumerate((A, B, C), 1)]


def revert(world, commit):
    world.upstream.git("revert", "--no-edit", commit)
    return world.upstream.sha()


def builds(world):
    file = world.root / "builds"
    return len(file.read_text().splitlines()) if file.exists() else 0
