"""A project on the suite's server, in a catalog of its own."""

import os
import subprocess
import sys
import textwrap
import uuid
from dataclasses import replace

import psycopg
import pytest


class Project:
    def __init__(self, server, folder):
        self.name, self.folder = f"p{uuid.uuid4().hex[:8]}", folder
        with psycopg.connect(server.url, autocommit=True) as db:
            db.execute(f"CREATE CATALOG {self.name}")
        self.url = replace(server, database=self.name).url
        self.db = psycopg.connect(self.url, autocommit=True)
        self.write("pipeline.yml", f"name: {self.name}\nlibraries: [glob: {{include: 'src/**'}}]")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def command(self, *arguments, status=0, python=sys.executable):
        command = [os.path.abspath(os.environ["LAKEWIRE_BIN"]), "pipeline", *arguments, "--url", self.url]
        environment = os.environ | {"LAKEWIRE_PYTHON": python}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def rows(self, sql):
        return sorted(self.db.execute(sql).fetchall(), key=repr)

    def techniques(self, dataset):
        query = "SELECT technique FROM system.pipelines.refreshes WHERE dataset = %s ORDER BY id"
        return [
            name for (name,) in self.db.execute(query, [dataset if "." in dataset else f"{self.name}.public.{dataset}"])
        ]


@pytest.fixture
def project(server, tmp_path):
    return Project(server, tmp_path)


@pytest.fixture(scope="module")
def shared_project(server, tmp_path_factory):
    return Project(server, tmp_path_factory.mktemp("project"))
