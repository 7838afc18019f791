"""Each DataFrame program, as a materialized view, gives what Spark gave."""

import json
from pathlib import Path

import pytest
from programs import PRELUDE, PROGRAMS, answer

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())


@pytest.fixture(scope="module")
def views(shared_project):
    functions = [
        f"@dlt.table\ndef v{number}():\n    a, b = inputs()\n    return {program}\n"
        for number, program in enumerate(PROGRAMS)
    ]
    shared_project.write("src/all.py", "\n".join(["import dlt", PRELUDE, *functions]))
    shared_project.command("run")
    return shared_project


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_a_program_gives_sparks_answer(views, number):
    cursor = views.db.execute(f"TABLE v{number}")
    assert answer([column.name for column in cursor.description], cursor) == ANSWERS[PROGRAMS[number]], PROGRAMS[number]


def test_a_program_compiles_to_the_same_text_each_time(views):
    views.command("run")
    assert {views.techniques(f"v{number}")[-1] for number in range(len(PROGRAMS))} == {"NO_OP"}
