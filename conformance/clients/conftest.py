"""Databases for the client tests.

A test takes `db` and states its values, which PostgreSQL must give too; or it takes `both` and compares the servers.
"""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import Database, Pair, scratch_database, scratch_user, unique  # noqa: E402

OWNER = unique("owner")
READER = unique("reader")
SAMPLE = unique("sample")

# libpq would take the caller's settings from these.
for name in [name for name in os.environ if name.startswith("PG")]:
    del os.environ[name]
os.environ["PGTZ"] = "UTC"


@pytest.fixture(scope="session")
def lakewire_owner(server):
    with scratch_user(Database.of(server), OWNER, "superuser") as owner:
        yield owner


@pytest.fixture(scope="session")
def postgres_owner(oracle):
    with scratch_user(Database.of(oracle), OWNER, "superuser") as owner:
        yield owner


@contextmanager
def sample_database(owner):
    with scratch_user(owner, READER) as reader, scratch_database(owner, SAMPLE) as database:
        database.run(Path(__file__).with_name("sample.sql").read_text())
        database.run(f"""
            grant connect on database {SAMPLE} to {READER};
            grant usage on schema public to {READER};
            grant select on customers, daily_sales to {READER};
            grant select, insert on orders to {READER}""")
        yield database, replace(reader, name=SAMPLE)


@pytest.fixture(scope="session")
def lakewire_sample(lakewire_owner):
    with sample_database(lakewire_owner) as logins:
        yield logins


@pytest.fixture(scope="session")
def postgres_sample(postgres_owner):
    with sample_database(postgres_owner) as logins:
        yield logins


@pytest.fixture(scope="session")
def both(lakewire_sample, postgres_sample):
    """`sample.sql` on both servers, as its owner. Tests leave it as it is."""
    return Pair(lakewire_sample[0], postgres_sample[0])


@pytest.fixture(scope="session")
def both_as_reader(lakewire_sample, postgres_sample):
    """The same, as a user who may read `customers`, `orders` and `daily_sales`, and insert into `orders`."""
    return Pair(lakewire_sample[1], postgres_sample[1])


@pytest.fixture(scope="session", params=["lakewire", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def sample(request, kind):
    """`sample.sql` on each server in turn."""
    return request.getfixturevalue(f"{kind}_sample")[0]


@pytest.fixture
def reader(request, kind):
    return request.getfixturevalue(f"{kind}_sample")[1]


@pytest.fixture
def db(request, kind):
    """An empty database on each server in turn."""
    with scratch_database(request.getfixturevalue(f"{kind}_owner"), unique("scratch")) as database:
        yield database


@pytest.fixture
def lakewire(lakewire_owner):
    """An empty database on Lakewire, for what PostgreSQL lacks."""
    with scratch_database(lakewire_owner, unique("scratch")) as database:
        yield database
