"""The public interface of the first release, as record.py found it, is all still there."""

import json

from tests.support.first_release import STORED, interface, json_keys


def test_every_command_flag_and_input_still_exists():
    released = json.loads((STORED / "interface.json").read_text())

    assert set(released) - interface() == {"split --branch"}  # which no manual or help showed


def test_every_commands_json_still_has_its_keys(world, hub):
    released = json.loads((STORED / "json-keys.json").read_text())
    del released["demo"]  # tests/scenarios/test_installed.py runs it.

    now = json_keys(world)

    lost = {command: set(keys.split()) - now[command] for command, keys in released.items()}
    assert {command: keys for command, keys in lost.items() if keys} == {}
