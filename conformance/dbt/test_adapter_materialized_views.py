"""dbt's adapter suite: materialized views. The one change that the postgres adapter applies in place is to indexes."""

import pytest
from dbt.tests.adapter.materialized_view import basic, changes
from dbt.tests.util import get_model_file, set_model_file

pytestmark = pytest.mark.on_request

INDEXED_VIEW = """
{{ config(materialized='materialized_view', indexes=[{'columns': ['id'], 'type': 'hash'}]) }}
select * from {{ ref('my_seed') }}
"""


def relation_type(project, relation):
    (kind,) = project.run_sql(f"select relkind from pg_class where oid = '{relation}'::regclass", fetch="one")
    return {"r": "table", "v": "view", "m": "materialized_view"}[kind]


def indexes(project, relation):
    """Each index's definition from USING on, and whether it is unique."""
    definitions = project.run_sql(
        f"select indexdef from pg_indexes where schemaname = '{relation.schema}' and tablename = '{relation.name}'",
        fetch="all",
    )
    return [(text.partition(" USING ")[2], text.startswith("CREATE UNIQUE")) for (text,) in definitions]


class TestMaterializedView(basic.MaterializedViewBasic):
    query_relation_type = staticmethod(relation_type)

    @staticmethod
    def insert_record(project, table, record):
        project.run_sql(f"insert into {table} (id, value) values {record}")

    @staticmethod
    def refresh_materialized_view(project, materialized_view):
        project.run_sql(f"refresh materialized view {materialized_view}")

    @staticmethod
    def query_row_count(project, relation):
        return project.run_sql(f"select count(*) from {relation}", fetch="one")[0]


class IndexChanges(changes.MaterializedViewChanges):
    query_relation_type = staticmethod(relation_type)

    @pytest.fixture(scope="class", autouse=True)
    def models(self):
        return {"my_materialized_view.sql": INDEXED_VIEW}

    @staticmethod
    def check_start_state(project, materialized_view):
        assert indexes(project, materialized_view) == [("hash (id)", False)]

    @staticmethod
    def change_config_via_alter(project, materialized_view):
        model = get_model_file(project, materialized_view)
        set_model_file(project, materialized_view, model.replace("['id'], 'type': 'hash'", "['value'], 'unique': true"))

    @staticmethod
    def check_state_alter_change_is_applied(project, materialized_view):
        assert indexes(project, materialized_view) == [("btree (value)", True)]


class TestChangesApply(IndexChanges, changes.MaterializedViewChangesApplyMixin):
    # No setting of the postgres adapter makes it replace a view.
    test_change_is_applied_via_replace = None


class TestChangesContinue(IndexChanges, changes.MaterializedViewChangesContinueMixin):
    test_change_is_not_applied_via_replace = None


class TestChangesFail(IndexChanges, changes.MaterializedViewChangesFailMixin):
    test_change_is_not_applied_via_replace = None
