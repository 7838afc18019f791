"""The needs of the BI tools that the suite does not run: each case in `tools/` answers as on PostgreSQL."""

from pathlib import Path

import pytest

CASES = {
    f"{path.stem}-{name}": statements.strip().removesuffix(";").split(";\n")
    for path in sorted(Path(__file__).with_name("tools").glob("*.sql"))
    for name, statements in (case.split("\n", 1) for case in path.read_text().split("-- name: ")[1:])
}
# The catalog's types that Lakewire gives as others: xid as oid, aclitem[] as text[] and pg_node_tree as text.
STAND_INS = {28: 26, 1034: 1009, 194: 25}


def answers(database, statements):
    def answer(cursor):
        columns = [
            (column.name, STAND_INS.get(column.type_code, column.type_code)) for column in cursor.description or []
        ]
        return cursor.statusmessage, columns, cursor.fetchall() if columns else None

    with database.connect() as connection:
        return [answer(connection.execute(statement)) for statement in statements]


@pytest.mark.parametrize("name", CASES)
def test_case(both, name):
    both.agree(lambda database: answers(database, CASES[name]))


def test_a_reader_is_shown_what_it_may_read(both_as_reader):
    def readable(database):
        [(_, _, rows)] = answers(database, CASES["metabase-readable_relations"])
        return [(table, update) for _, _, table, select, update in rows if select]

    assert both_as_reader.agree(readable) == [("customers", False), ("daily_sales", False), ("orders", False)]


@pytest.mark.parametrize("name", ["grafana-table_picker", "grafana-panel", "power_bi-text_is_readable"])
def test_case_as_a_reader(both_as_reader, name):
    both_as_reader.agree(lambda database: answers(database, CASES[name]))
