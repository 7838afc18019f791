"""pgjdbc, through the scenarios of Jdbc.java."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from support import scratch_database, unique

SOURCE = Path(__file__).with_name("Jdbc.java")


@pytest.fixture(scope="session")
def jdbc(missing):
    """Gives the lines that a scenario prints. All of them run at once, since Java is slow to start."""
    jar = os.environ.get("LAKEWIRE_JDBC_JAR") or missing("LAKEWIRE_JDBC_JAR is not set")
    java = shutil.which("java") or missing("there is no java")

    @cache
    def run(sample):
        with scratch_database(sample, unique("jdbc")) as empty:
            urls = [f"jdbc:postgresql://{each.host}:{each.port}/{each.name}" for each in (sample, empty)]
            # The driver sends dates and times with the offset of this zone.
            options = ["-Duser.timezone=Asia/Kolkata", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
            command = [java, *options, "-cp", jar, SOURCE, *urls, sample.user, sample.password]
            done = subprocess.run(command, capture_output=True, text=True, timeout=170)
        assert done.returncode == 0, done.stderr
        sections = (section.splitlines() for section in f"\n{done.stdout}".split("\n## ")[1:])
        return {name: lines for name, *lines in sections}

    def scenario(sample, name):
        lines = run(sample)[name]
        assert not any(line.startswith("FAILED") for line in lines), "\n".join(lines)
        return lines

    return scenario


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("schemas", "lab|null"),
        ("tables", "public|daily_sales|MATERIALIZED VIEW|One row a day"),
        ("tables_and_indexes", "public|orders_recent|INDEX"),
        ("columns", "customers|name|12|varchar|40"),
        ("columns_of_every_type", "kinds|n|2|numeric|12|null|3"),
        ("computed_columns", "YES"),
        ("primary_keys", "order_lines|line|2|order_lines_pkey"),
        ("imported_keys", "orders_customer_id_fkey|customers_pkey"),
        ("exported_keys", "order_lines_order_id_fkey|orders_pkey"),
        ("row_identifier", "order_id|-5|int8"),
        ("table_privileges", "INSERT|NO"),
        ("column_privileges", "SELECT|YES"),
        ("indexes", "orders_recent|t|3|2|placed|D"),
        ("types", "numeric|2|1000"),
        ("result_metadata", "balance|customers|numeric|10|2|1|false"),
        ("every_type", "9007199254740993|1.5|-0.1|12345.678|naïve"),
        ("parameters", "7|-12.345|0.1|it's|\\xff00|2024-02-29|01:02:03|2024-02-29 17:30:00+05:30"),
    ],
)
def test_servers_agree(both, jdbc, name, shown):
    assert shown in "\n".join(both.agree(lambda database: jdbc(database, name)))


VALUES = {
    "functions": [],
    "procedures": [],
    "user_types": [],
    "server": ["PostgreSQL|15|63|32|2|public|true|true"],
    "parameter_metadata": ["int8|timestamptz|numeric|int8"],
    "past_the_prepare_threshold": ["2024-02-29 13:14:15.123456|2024-02-29|12345.678"] * 10,
    "fetch_size": ["10|11|12", "10|11|12|13"],
    "query_timeout": ["57014", "alive"],
    "session": ["lab|report|4", "25006"],
    "escapes": ["BØ|2024"],
    "timestamp_and_boolean": ["1", "2024-02-29 13:14:15.5|t"],
    "batch_rewritten_false": ["600", "23502", "600|180300|row 99"],
    "batch_rewritten_true": ["600", "23502", "600|180300|row 99"],
    "generated_keys_and_savepoints": ["1", "1", "1|kept"],
    "copy": ["2", "1,a", "2,"],
}


@pytest.mark.parametrize("name", VALUES)
def test_values(sample, jdbc, name):
    assert jdbc(sample, name) == VALUES[name]
