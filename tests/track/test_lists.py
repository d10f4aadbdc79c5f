import pytest

from syncer.config.file import load_config

TAIL = '\n# About validation\n[validate]\ngpus = ["gfx950"]  # only this one\n'


def config(world):
    return world.fork.path / "syncer.toml"


def entries(world, name="track"):
    return [
        entry.model_dump(exclude_unset=True) for entry in getattr(load_config(config(world)), name)
    ]


def test_track_adds_and_updates_once_for_each_change(world):
    url = "https://github.com/llvm/llvm-project/pull/7/files"
    reason = 'gfx950 "fails"\n[fork]'

    world.json("track", url, "abcdef12", "--reason", reason)
    ran = world.json("track", "#7", "abcdef1234", "--fixes", "ROCm/rocMLIR#2007")

    assert [edit["result"] for edit in ran.json["edits"]] == ["updated", "updated"]
    assert entries(world) == [
        {"ref": ref, "reason": reason, "fixes": "ROCm/rocMLIR#2007"} for ref in ("7", "abcdef12")
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_and_line_ends_survive(world, newline):
    world.configure(
        '[[track]]\nref = 1  # goes with it\nreason = "old"\n\n'
        '# Why we want two\n[[track]]\nref = "2"\n' + TAIL
    )
    config(world).write_bytes(
        b"\xef\xbb\xbf" + config(world).read_text().replace("\n", newline).encode()
    )

    world.json("track", 3)
    assert [entry["ref"] for entry in entries(world)] == ["1", "2", "3"]
    world.json("untrack", 1, 3)

    data = config(world).read_bytes()
    assert entries(world) == [{"ref": "2"}]
    assert data.count(b"\n") == data.count(newline.encode())
    assert data.startswith(b"\xef\xbb\xbf")
    assert '# Why we want two\n[[track]]\nref = "2"\n' in config(world).read_text()
    world.json("untrack", 2)
    assert entries(world) == []
    assert config(world).read_text().endswith(TAIL)


def test_an_inline_list(world):
    config(world).write_text('track = [{ref = 1}, {ref = "2"}]\n' + config(world).read_text())

    world.json("track", 3)
    world.json("untrack", 1)

    assert entries(world) == [{"ref": "2"}, {"ref": "3"}]


def test_a_change_is_either_tracked_or_declined(world):
    world.json("track", 7)
    world.json("decline", 7, "--reason", "not for us")
    assert (entries(world), entries(world, "decline")) == (
        [],
        [{"ref": "7", "reason": "not for us"}],
    )

    world.json("track", 7)
    assert (entries(world), entries(world, "decline")) == ([{"ref": "7"}], [])


def test_bad_input_changes_nothing(world):
    before = config(world).read_bytes()

    world.json("track", 7, "ROCm/rocMLIR#1", status=2)
    world.json("decline", 7, status=2)
    world.json("decline", "abcd..main", "--reason", "no", status=2)

    assert world.json("untrack", 7).json["edits"] == [{"ref": "7", "result": "not listed"}]
    assert config(world).read_bytes() == before


def test_a_bad_entry_is_named(world):
    world.configure('[[track]]\nref = "#soon"\n')

    assert "a [[track]] has ref '#soon'" in world.json("status", status=2).message


def test_a_name_that_upstream_lacks_does_not_hide_the_other_entries(world):
    world.land(1, {"new": "x\n"})
    world.configure('[[track]]\nref = "soon"\n[[track]]\nref = 1\n')

    unknown, merged = world.json("status").json["changes"]

    assert (unknown["upstream"], merged["upstream"]) == ("unknown", "landed")
    assert "has no such tag or branch" in unknown["upstream_evidence"]


def test_entries_among_other_tables_stay_where_they_are(world):
    world.configure(
        '[[track]]\nref = 1\nreason = """\n[[track]]\n"""\n# About watching\n[[watch]]\n'
        'paths = ["llvm"]\n# About two\n[[track]]\nref = 2'
    )
    before = config(world).read_text()

    world.json("track", 3)
    assert config(world).read_text() == before + '\n\n[[track]]\nref = "3"\n'

    world.json("untrack", 3)
    assert config(world).read_text() == before + "\n"
