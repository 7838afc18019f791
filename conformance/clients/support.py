"""Scratch databases, and the comparison of two servers."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from uuid import uuid4

import psycopg

# Turns a hang into a failure, and says nothing about speed.
PATIENCE = 60


@dataclass(frozen=True)
class Database:
    """A login to one database."""

    host: str
    port: int
    user: str
    password: str
    name: str

    @classmethod
    def of(cls, server):
        return cls(server.host, server.port, server.user, server.password, server.database)

    def url(self, scheme="postgresql"):
        return f"{scheme}://{self.user}:{self.password}@{self.host}:{self.port}/{self.name}"

    def connect(self, autocommit=True, **options):
        login = {"host": self.host, "port": self.port, "user": self.user, "password": self.password}
        return psycopg.connect(**login, dbname=self.name, autocommit=autocommit, **options)

    def run(self, sql):
        with self.connect() as connection:
            connection.execute(sql)

    def rows(self, sql, parameters=None):
        with self.connect() as connection:
            return connection.execute(sql, parameters).fetchall()


@dataclass(frozen=True)
class Pair:
    """The same database on both servers, with the same name and owner."""

    lakewire: Database
    postgres: Database

    def agree(self, ask):
        """Asks both, and returns the answer that they must share."""
        expected = ask(self.postgres)
        assert ask(self.lakewire) == expected
        return expected


def unique(prefix):
    return f"{prefix}_{uuid4().hex[:12]}"


@contextmanager
def scratch_user(admin, name, options=""):
    password = uuid4().hex
    admin.run(f"create user {name} {options} password '{password}'")
    try:
        yield replace(admin, user=name, password=password)
    finally:
        admin.run(f"drop user {name}")


@contextmanager
def scratch_database(owner, name):
    owner.run(f"create database {name}")
    try:
        yield replace(owner, name=name)
    finally:
        [(version,)] = owner.rows("select version()")
        owner.run(f"drop catalog {name} cascade" if "Lakewire" in version else f"drop database {name} with (force)")


def eventually(happened):
    """Polls until the result is true, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := happened()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result
