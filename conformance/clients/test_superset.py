"""Apache Superset connects, lists tables, and gets a chart by month from a materialized view."""

import json
import os
import secrets
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest


def month(number):
    return datetime(2024, number, 1, tzinfo=UTC).timestamp() * 1000


@pytest.mark.on_request
@pytest.mark.timeout(900)
def test_superset(lakewire_sample, missing, tmp_path):
    python = os.environ.get("LAKEWIRE_SUPERSET_PYTHON") or missing("LAKEWIRE_SUPERSET_PYTHON is not set")
    owner, _ = lakewire_sample
    config = tmp_path / "config.py"
    config.write_text(f"SECRET_KEY = {secrets.token_hex(32)!r}\nWTF_CSRF_ENABLED = False\nTALISMAN_ENABLED = False\n")
    environment = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(config), "HOME": str(tmp_path)}
    environment |= {"DO_NOT_TRACK": "1", "SCARF_ANALYTICS": "false", "TZ": "UTC"}
    command = [python, Path(__file__).with_name("superset_session.py"), owner.url("postgresql+psycopg2")]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "schemas": ["computed", "information_schema", "lab", "public"],
        "tables": ["customers", "daily_sales", "order_lines", "orders", "paid_orders"],
        "columns": {"day": "DATE", "orders": "BIGINT", "total": "NUMERIC(14, 2)"},
        "foreign_keys": [[["customer_id"], "customers"]],
        "chart": [{"day": month(1), "sales": 19.75}, {"day": month(2), "sales": 100}],
        "sql_lab": [{"name": "Ada"}, {"name": "Bø"}, {"name": "Cy"}],
    }
