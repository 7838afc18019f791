"""dbt swaps a new relation in by renaming, and drops the old one with CASCADE, which takes dependent views with it.

dbt learns which views those are from pg_depend. If that is wrong, it later renames a view that is gone.
"""

import pytest
from dbt.tests.util import run_dbt

BRANCHES = range(4)


class TestRenameSwap:
    @pytest.fixture(scope="class")
    def models(self):
        models = {"base.sql": "select {{ var('x') }} as x"}
        for n in BRANCHES:
            kind = "materialized_view" if n % 2 else "view"
            models[f"branch_{n}.sql"] = (
                f"{{{{ config(materialized='{kind}') }}}} select x + {n} as x from {{{{ ref('base') }}}}"
            )
            models[f"leaf_{n}.sql"] = f"select x * 10 as x from {{{{ ref('branch_{n}') }}}}"
        return models

    def test_dependents_are_dropped_and_rebuilt(self, project):
        for x in (1, 2):
            assert len(run_dbt(["run", "--vars", f"x: {x}"])) == 9
            leaves = [project.run_sql(f"select x from {{schema}}.leaf_{n}", fetch="all") for n in BRANCHES]
            assert leaves == [[((x + n) * 10,)] for n in BRANCHES]

        run_dbt(["run", "--vars", "x: 3", "--select", "base"])
        assert project.run_sql("select x from {schema}.base", fetch="all") == [(3,)]
        assert project.get_tables_in_schema() == {"base": "view"}
