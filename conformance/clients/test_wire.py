"""The protocol, message by message, against answers recorded from PostgreSQL."""

from difflib import unified_diff

import pytest
from wire import SCRIPTS, expected, play


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_script(db, kind, path):
    recorded = expected(path.read_text(), kind)
    played = play(db, recorded)
    if difference := list(unified_diff(recorded.splitlines(), played.splitlines(), path.name, "played", lineterm="")):
        pytest.fail("\n".join(difference), pytrace=False)
