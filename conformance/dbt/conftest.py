"""Points dbt's stock postgres adapter at the server.

With LAKEWIRE_DBT_ON=postgres the tests run on the oracle instead, which shows whether a failure is Lakewire's at all.
"""

import os
from contextlib import closing

import psycopg2
import pytest
from dbt.tests.fixtures.project import *  # noqa: F403

os.environ |= {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}

ON_POSTGRES = os.environ.get("LAKEWIRE_DBT_ON") == "postgres"
# The adapter suite asserts on these names. The user is no superuser.
USER = "root"
DATABASES = ["dbt", "dbtMixedCase"]
PASSWORD = "dbt-password"
GRANTEES = {f"DBT_TEST_USER_{number}": f"dbt_test_user_{number}" for number in (1, 2, 3)}


def pytest_configure(config):
    config.addinivalue_line("markers", "lakewire_only: uses what PostgreSQL lacks")
    config.addinivalue_line("markers", "differs(reason): passes on PostgreSQL, and fails on Lakewire by design")


def pytest_collection_modifyitems(items):
    for item in items:
        if ON_POSTGRES and item.get_closest_marker("lakewire_only"):
            item.add_marker(pytest.mark.skip(reason="PostgreSQL has no streaming tables or schedules"))
        if not ON_POSTGRES and (differs := item.get_closest_marker("differs")):
            item.add_marker(pytest.mark.xfail(reason=differs.args[0], strict=True))


@pytest.fixture(scope="session")
def warehouse(request):
    """The server under test, with the suite's databases and roles."""
    server = request.getfixturevalue("oracle" if ON_POSTGRES else "server")
    with closing(psycopg2.connect(server.url)) as connection, pytest.MonkeyPatch.context() as patch:
        connection.autocommit = True
        execute = connection.cursor().execute
        execute(f"CREATE USER {USER} PASSWORD '{PASSWORD}'")
        for variable, role in GRANTEES.items():
            execute(f"CREATE ROLE {role}")
            patch.setenv(variable, role)
        for database in DATABASES:
            execute(f'CREATE DATABASE "{database}"')
            execute(f'GRANT ALL ON DATABASE "{database}" TO {USER}')
        yield server
        # Unlike Lakewire, the oracle outlives the run.
        if ON_POSTGRES:
            for database in DATABASES:
                execute(f'DROP DATABASE "{database}" WITH (FORCE)')
            execute(f"DROP ROLE {USER}, {', '.join(GRANTEES.values())}")


@pytest.fixture(scope="session")
def user_target(warehouse):
    """A profile's target that logs in as the suite's user."""
    return {
        "type": "postgres",
        "threads": 4,
        "host": warehouse.host,
        "port": warehouse.port,
        "user": USER,
        "pass": PASSWORD,
        "dbname": DATABASES[0],
    }


@pytest.fixture(scope="class")
def dbt_profile_target(user_target):
    return dict(user_target)


@pytest.fixture(scope="class")
def logs_dir(tmp_path_factory):
    """dbt's own fixture would write into the checkout."""
    folder = str(tmp_path_factory.mktemp("logs"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_LOG_PATH", folder)
        yield folder


@pytest.fixture(scope="module")
def test_data_dir(tmp_path_factory):
    """A class that writes here makes the folder itself, and removes it afterwards."""
    return tmp_path_factory.mktemp("suite") / "data"


@pytest.fixture(scope="session")
def on_postgres():
    return ON_POSTGRES
