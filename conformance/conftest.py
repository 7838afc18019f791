"""What the client suites share: a real Lakewire, and the PostgreSQL that it is compared with.

The suites run in different virtual environments, so this file imports nothing but pytest. `tests/run` sets
LAKEWIRE_BIN, LAKEWIRE_ORACLE_URL and LAKEWIRE_TEST_ALL.
"""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest

READY = "Lakewire is listening on "
HTTP = "HTTP is served at "
ADMIN_PASSWORD = "correct-horse-battery"
# Turns a hang into a failure, and says nothing about speed.
PATIENCE = 120


@dataclass(frozen=True)
class Server:
    """Where a server listens, and a superuser's login."""

    host: str
    port: int
    user: str
    password: str
    database: str
    http_url: str = ""

    @property
    def url(self):
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}"
        return f"postgresql://{login}@{self.host}:{self.port}/{self.database}"


def pytest_configure(config):
    config.addinivalue_line("markers", "on_request: runs only with LAKEWIRE_TEST_ALL=1")
    # Print the reason for each skip.
    config.option.reportchars += "s"


def pytest_collection_modifyitems(config, items):
    if os.environ.get("LAKEWIRE_TEST_ALL") != "1":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("on_request")])
        items[:] = [item for item in items if not item.get_closest_marker("on_request")]


@pytest.fixture(scope="session")
def missing():
    """Call it with the reason that a tool cannot be used. That skips the test, or fails it under CI."""

    def report(reason):
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI skips nothing", pytrace=False)
        pytest.skip(reason)

    return report


@pytest.fixture(scope="session")
def server(tmp_path_factory, missing):
    """`lakewire serve` on a scratch folder and a free port."""
    binary = os.environ.get("LAKEWIRE_BIN") or missing("LAKEWIRE_BIN is not set")
    folder = tmp_path_factory.mktemp("lakewire")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("LAKEWIRE_") or name == "LAKEWIRE_LOG"
    }
    # Files, unlike pipes, never fill up and block the server.
    output, log = folder / "stdout", folder / "stderr"
    with output.open("w") as stdout, log.open("w") as stderr:
        process = subprocess.Popen(
            [
                Path(binary).resolve(),
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--http-listen",
                "127.0.0.1:0",
                "--data-dir",
                folder / "data",
            ],
            env=environment | {"LAKEWIRE_ADMIN_PASSWORD": ADMIN_PASSWORD},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "\n" not in (rest := output.read_text().partition(READY)[2]):
            assert process.poll() is None and time.monotonic() < deadline, f"no server started:\n{log.read_text()}"
            time.sleep(0.02)
        host, port = rest.splitlines()[0].rsplit(":", 1)
        yield Server(host, int(port), "admin", ADMIN_PASSWORD, "main", output.read_text().partition(HTTP)[2].split()[0])
        assert process.poll() is None, f"the server ended during the tests:\n{log.read_text()[-4000:]}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def oracle(missing):
    """A PostgreSQL 15 in which tests may create databases and roles."""
    url = urlsplit(os.environ.get("LAKEWIRE_ORACLE_URL") or missing("LAKEWIRE_ORACLE_URL is not set"))
    return Server(
        url.hostname,
        url.port or 5432,
        unquote(url.username or "postgres"),
        unquote(url.password or ""),
        url.path.lstrip("/") or "postgres",
    )
