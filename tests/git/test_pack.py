import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from syncer.git.writer import PackWriter
from tests.support.repos import Repo

listings = st.sets(st.integers(0, 40))


def tree(numbers, filler):
    names = sorted(f"{n:02}{'x' * filler}".encode() for n in numbers)
    return b"".join(b"100644 %b\0%b" % (name, b"\1" * 20) for name in names)


@settings(max_examples=30)
@given(st.lists(listings, min_size=1, max_size=60), st.sampled_from([0, 4000]))
def test_git_reads_back_every_version_of_a_directory(versions, filler):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        pack = PackWriter(file)
        trees = {pack.add_tree("d", tree(v, filler)): tree(v, filler) for v in versions}
        pack.finish()
        repo = Repo.create(Path(folder, "repo"), "main")

        repo.git("index-pack", "--stdin", stdin=file.read())

        read = repo.raw("cat-file", "--batch=", stdin="\n".join(trees).encode())
        assert read == b"".join(b"\n%b\n" % data for data in trees.values())
