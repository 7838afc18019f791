"""The package in dbt/: the streaming_table materialization and the schedule setting."""

import time
from pathlib import Path

import pytest
from dbt.tests.util import run_dbt, run_dbt_and_capture, write_file
from dbt_common.exceptions import CompilationError

pytestmark = pytest.mark.lakewire_only

STREAM = "select n from stream({{ target.schema }}.events)"
PLAIN = "select n from {{ target.schema }}.events"


class Model:
    """One model, `subject`, over a table of events."""

    def __init__(self, project):
        self.project = project

    def write(self, query, name="subject", **config):
        write_file(f"{{{{ config(**{config!r}) }}}}\n{query}", self.project.project_root, "models", f"{name}.sql")

    def run(self, query, *flags, **config):
        self.write(query, **config)
        return run_dbt_and_capture(["run", *flags])[1]

    def fail(self, query, *flags, **config):
        self.write(query, **config)
        return run_dbt_and_capture(["run", *flags], expect_pass=False)[1]

    def values(self, name="subject"):
        return [n for (n,) in self.project.run_sql(f"select n from {{schema}}.{name} order by n", fetch="all")]

    def described(self, name):
        rows = self.project.run_sql("describe extended {schema}.subject", fetch="all")
        return {row[0]: row[1] for row in rows}.get(name)


class WithPackage:
    @pytest.fixture(scope="class")
    def packages(self):
        return {"packages": [{"local": str(Path(__file__).parents[2] / "dbt")}]}

    @pytest.fixture(scope="class", autouse=True)
    def installed(self, project):
        run_dbt(["deps"])
        # `deps` unregisters the adapter that `project.run_sql` uses.
        run_dbt(["parse"])

    @pytest.fixture
    def model(self, project):
        for path in Path(project.project_root, "models").iterdir():
            path.unlink()
        project.run_sql("drop schema {schema} cascade; create schema {schema}")
        project.run_sql("create table {schema}.events as select 1 as n")
        return Model(project)


class TestStreamingTable(WithPackage):
    def test_a_changed_query_applies_to_new_rows_until_a_full_refresh(self, project, model):
        model.write("select n from {{ ref('subject') }}", name="dependent", materialized="view")
        model.run(STREAM, materialized="streaming_table")
        project.run_sql("insert into {schema}.events values (2)")
        tenfold = STREAM.replace("select n", "select n * 10 as n")
        model.run(tenfold, materialized="streaming_table")
        assert model.values() == [1, 20]
        model.run(tenfold, "--full-refresh", materialized="streaming_table", full_refresh=False)
        assert model.values() == [1, 20]
        model.run(tenfold, "--full-refresh", materialized="streaming_table")
        assert model.values() == model.values("dependent") == [10, 20]

    def test_a_failed_full_refresh_keeps_the_rows(self, model):
        model.run(STREAM, materialized="streaming_table")
        broken = STREAM.replace("select n", "select n / (n - 1) as n")
        assert "division by zero" in model.fail(broken, "--full-refresh", materialized="streaming_table")
        assert model.values() == [1]

    def test_a_rebuilt_source_is_not_read_twice(self, model):
        model.write(PLAIN, name="rebuilt", materialized="table")
        query = "select n from stream({{ ref('rebuilt') }})"
        model.run(query, materialized="streaming_table")
        assert "was dropped or rebuilt" in model.fail(query, materialized="streaming_table")
        assert model.values() == [1]

    @pytest.mark.parametrize(
        ("other", "described"), [("table", "MANAGED"), ("view", "VIEW"), ("materialized_view", "MATERIALIZED_VIEW")]
    )
    def test_it_replaces_another_kind_and_is_replaced(self, model, other, described):
        model.run("select 7 as n", materialized=other)
        model.run(STREAM, materialized="streaming_table")
        assert (model.described("Type"), model.values()) == ("STREAMING_TABLE", [1])
        model.run("select 8 as n", materialized=other)
        assert (model.described("Type"), model.values()) == (described, [8])

    def test_grants_indexes_and_hooks(self, project, model):
        project.run_sql("create table {schema}.calls (n bigint)")
        for grantee in ("dbt_test_user_1", "dbt_test_user_2"):
            model.run(
                STREAM,
                materialized="streaming_table",
                grants={"select": [grantee]},
                indexes=[{"columns": ["n"]}],
                pre_hook="insert into {{ this.schema }}.events values (5)",
                post_hook="insert into {{ this.schema }}.calls select count(*) from {{ this }}",
            )
            assert project.run_sql(
                "select grantee, privilege_type from information_schema.role_table_grants"
                " where table_schema = '{schema}' and table_name = 'subject' and grantee <> current_user",
                fetch="all",
            ) == [(grantee, "SELECT")]
        assert model.values("calls") == [2, 3]
        assert project.run_sql("select count(*) from pg_indexes where schemaname = '{schema}'", fetch="one") == (1,)

    def test_a_contract_is_refused(self, project, model):
        properties = "models: [{name: subject, columns: [{name: n, data_type: integer}]}]"
        write_file(properties, project.project_root, "models", "subject.yml")
        log = model.fail(STREAM, materialized="streaming_table", contract={"enforced": True})
        assert "cannot enforce a contract" in log


@pytest.mark.parametrize(
    ("kind", "query"), [("streaming_table", STREAM), ("materialized_view", PLAIN)], ids=["stream", "view"]
)
class TestSchedule(WithPackage):
    def test_it_is_added_changed_and_dropped(self, model, kind, query):
        model.run(query, materialized=kind, schedule={"every": "2 hours"})
        assert model.described("Refresh Schedule") == "EVERY 2 HOURS"
        model.run(query, materialized=kind, schedule={"cron": "0 30 6 ? * 2", "time_zone_value": "Asia/Tokyo"})
        assert model.described("Refresh Schedule") == "CRON '0 30 6 ? * 2' AT TIME ZONE 'Asia/Tokyo'"
        model.run(query, materialized=kind)
        assert model.described("Refresh Schedule") == "MANUAL"

    def test_it_refreshes_without_dbt(self, project, model, kind, query):
        model.run(query, materialized=kind, schedule={"cron": "* * * * * ?"})
        project.run_sql("insert into {schema}.events values (2)")
        deadline = time.monotonic() + 120
        while model.values() != [1, 2]:
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def test_a_malformed_one_stops_the_run_at_its_start(self, project, model, kind, query):
        with pytest.raises(CompilationError, match="Write it as"):
            model.run(query, materialized=kind, schedule={"every": "2 hours", "at": "noon"})
        assert project.run_sql("select to_regclass('{schema}.subject')", fetch="one") == (None,)

    def test_one_that_the_server_refuses_fails_the_run(self, model, kind, query):
        assert "it's daily" in model.fail(query, materialized=kind, schedule={"cron": "it's daily"})


class TestMisplacedSchedule(WithPackage):
    def test_it_warns(self, model):
        assert "has no effect" in model.run(PLAIN, materialized="table", schedule={"every": "1 hour"})
