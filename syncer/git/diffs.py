"""What git's diffs tell: a patch as text, which files are alike, and what a merge adds."""

import re
from collections.abc import Collection

from syncer.files import digest
from syncer.git.command import Git, lines
from syncer.git.objects import Entry, ObjectId, Patch, Source, blobs_of, under
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder, tree_row


def diff_text(
    scratch: ScratchRepository, patch: Patch, prefix: str = "", for_mail: bool = False
) -> bytes:
    """A patch as text. `for_mail` gives CRLF files as binary, since `git am` strips CRs."""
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
    scratch.git_reading(patch.before, patch.after)
    git = Git(scratch.work_tree, settings=[f"core.attributesFile={attributes}"])
    return git.run("diff-tree", *options, patch.before, patch.after)


def without_lookalikes(
    scratch: ScratchRepository, files: Collection[tuple[Patch, ObjectId]], tree: TreeBuilder
) -> set[ObjectId]:
    """Find the files that some patches edit and that a tree surely lacks under any name.

    git would look for each in a merge of whole trees. This is one search for them all.
    """
    patches, blobs = {patch for patch, _ in files}, {blob for _, blob in files}
    if len(patches) < 2:
        return set()  # one patch's own merge costs no more than this search
    starts, end = sorted({patch.before for patch in patches}), tree.write()

    def as_tree(prefix: str, files: Collection[ObjectId]) -> ObjectId:
        rows = (tree_row(f"{prefix}{blob}".encode(), Entry("100644", blob)) for blob in files)
        return scratch.write("tree", b"".join(sorted(rows)))

    def work_out() -> bytes:
        options = ("--stdin", "-r", "--raw", "--no-renames", "--diff-filter=A")
        request = lines(f"{start} {end}" for start in starts)
        rows = scratch.git_reading(end, *starts).text("diff-tree", *options, stdin=request)
        new_files = set(re.findall(r"(?m)^:0+ 1[02]\d+ 0+ (\w+) A", rows))
        if not (new_files and (sought := blobs - new_files)):
            return lines(blobs - new_files)
        scratch.need(sought, next(iter(patches)).source)
        scratch.need(new_files, tree.source)
        # As copies, several of the blobs may be like the same new file.
        trees, search = (as_tree("_", new_files), as_tree("", sought)), ("-C", "-l0")
        git = scratch.git_reading(*trees)
        return git.run("diff-tree", "--name-only", "--diff-filter=A", *search, *trees)

    found = scratch.cache.recall(f"lost {digest([starts, end, sorted(blobs)])}", work_out)
    return set(map(ObjectId, found.decode().split()))


def has_own_edits(scratch: ScratchRepository, commit: ObjectId, source: Source) -> bool:
    """Whether a merge commit holds lines that neither of its parents has."""
    combined = ("diff-tree", "-r", "--no-renames", "--no-commit-id")
    rows = scratch.git.run(*combined, "-c", "--raw", "-z", commit).split(b"\0")[:-1:2]
    blobs = {ObjectId(word.decode()) for row in rows for word in row.split() if len(word) == 40}
    if not blobs or b"160000" in b" ".join(rows).replace(b":", b" ").split():
        return bool(blobs)
    scratch.need(blobs - {"0" * 40}, source)
    return b"\n@@@" in scratch.git.run(*combined, "--cc", "-U0", commit)
