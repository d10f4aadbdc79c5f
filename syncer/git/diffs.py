"""A patch as text, which `git apply` takes."""

from syncer.git.command import Git, lines
from syncer.git.objects import Patch, blobs_of, under
from syncer.git.scratch import ScratchRepository


def diff_text(
    scratch: ScratchRepository, patch: Patch, prefix: str = "", for_mail: bool = False
) -> bytes:
    """`git am` strips carriage returns, so `for_mail` gives files that have any as binary."""
    scratch.need(patch.blobs, patch.source)
    binary = [
        path
        for path, *sides in patch.changes
        if for_mail and any(b"\r" in scratch.read(blob) for blob in blobs_of(sides))
    ]
    attributes = scratch.git_dir / "diff-attributes"
    # A wildcard stands for what an attributes file would need quoted.
    safe = ("".join(c if c.isalnum() or c in "/.-_" else "*" for c in path) for path in binary)
    attributes.write_bytes(lines(f"/{path} -diff" for path in safe))
    options = ["-r", "-p", "--no-renames", "--no-ext-diff", "--ignore-submodules=none"]
    options += [f"--src-prefix={under('a', prefix)}/", f"--dst-prefix={under('b', prefix)}/"]
    options += ["--binary", "--full-index"] if for_mail else []
    git = Git(scratch.work_tree, settings=[f"core.attributesFile={attributes}"])
    return git.run("diff-tree", *options, patch.before, patch.after)
