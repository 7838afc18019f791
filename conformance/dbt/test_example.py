"""Runs examples/dbt through dbt's command line, and checks its tables against sums made here from the seed files."""

import csv
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import psycopg2
import pytest

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples/dbt"
# Turns a hang into a failure.
PATIENCE = 300


@dataclass(frozen=True)
class Ride:
    id: int
    bike: int
    station: int
    start: datetime
    minutes: int
    fare: Decimal
    is_member: bool

    @property
    def day(self) -> date:
        return self.start.date()


def read_seed(name):
    with (EXAMPLE / f"seeds/{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_ride(row):
    start, end = datetime.fromisoformat(row["started_at"]), datetime.fromisoformat(row["ended_at"])
    ids = (int(row[name]) for name in ("ride_id", "bike_id", "station_id"))
    return Ride(*ids, start, (end - start).seconds // 60, Decimal(row["fare"] or 0), row["is_member"] == "true")


STATIONS = {int(row["station_id"]): row for row in read_seed("stations")}
RIDES = [read_ride(row) for row in read_seed("rides")]


def grouped(rides, key):
    groups = defaultdict(list)
    for ride in rides:
        groups[key(ride)].append(ride)
    return sorted(groups.items())


def revenue(rides):
    return sum(ride.fare for ride in rides)


class Project:
    """A copy of the example, and a connection to what it builds."""

    def __init__(self, folder, server, cursor, on_postgres):
        self.folder = folder / "examples/dbt"
        self.cursor = cursor
        self.through_day = None
        leftovers = shutil.ignore_patterns("target", "logs", "dbt_packages", "package-lock.yml")
        shutil.copytree(EXAMPLE, self.folder, ignore=leftovers)
        shutil.copytree(REPOSITORY / "dbt", folder / "dbt")
        if on_postgres:
            shutil.rmtree(self.folder / "models/live")
            (self.folder / "packages.yml").unlink()
        self.environment = os.environ | {
            "PGHOST": server.host,
            "PGPORT": str(server.port),
            "PGUSER": server.user,
            "PGPASSWORD": server.password,
            "PGDATABASE": "dbt",
            "DBT_PROFILES_DIR": str(self.folder),
            "DBT_LOG_PATH": str(self.folder / "logs"),
            "BIKE_HIRE_LANDING": str(self.folder / "landing"),
        }

    @property
    def rides(self):
        return [ride for ride in RIDES if ride.day.day <= self.through_day]

    def dbt(self, *arguments):
        variables = ["--vars", json.dumps({"through_day": self.through_day})] if self.through_day else []
        process = subprocess.run(
            [Path(sys.executable).with_name("dbt"), *arguments, *variables, "--no-use-colors"],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert process.returncode == 0, process.stdout + process.stderr

    def artifact(self, name):
        return json.loads((self.folder / f"target/{name}.json").read_text())

    def rows(self, query):
        self.cursor.execute(query)
        return self.cursor.fetchall()

    def columns(self, table):
        return self.rows(
            "select attname, format_type(atttypid, atttypmod) from pg_attribute"
            f" where attrelid = '{table}'::regclass and attnum > 0 and not attisdropped order by attname"
        )

    def run_first(self):
        self.dbt("deps")
        self.through_day = 2
        self.dbt("seed")
        self.dbt("run", "--threads", "4")
        self.dbt("snapshot")

    def run_second(self):
        """Two more days of rides and a file of readings arrive, and the seeds are loaded again."""
        self.through_day = 4
        (self.folder / "landing/readings-2.json").write_text(
            '{"station_id": 2, "read_at": "2024-03-03T06:00:00", "bikes": 0}\n'
        )
        self.dbt("seed")
        self.dbt("run", "--threads", "4", "--event-time-start", "2024-01-01", "--event-time-end", "2026-01-01")


@pytest.fixture(scope="module")
def fresh_example(warehouse, on_postgres, tmp_path_factory):
    with closing(psycopg2.connect(warehouse.url, dbname="dbt")) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute("create role analyst; set search_path = bike_hire")
        yield Project(tmp_path_factory.mktemp("example"), warehouse, cursor, on_postgres)
        cursor.execute("drop schema if exists bike_hire cascade; revoke all on database dbt from analyst")
        cursor.execute("drop role analyst")


@pytest.fixture(scope="module")
def after_first(fresh_example):
    fresh_example.run_first()
    return fresh_example


@pytest.fixture(scope="module")
def after_second(after_first):
    after_first.run_second()
    return after_first


class EveryRun:
    """What holds after each run. The subclasses share one project, so they run in the order of this file."""

    def test_relation_kinds(self, example):
        kinds = dict(
            example.rows(
                "select relname, relkind from pg_class c join pg_namespace n on n.oid = relnamespace"
                " where nspname = 'bike_hire' and relkind <> 'i'"
            )
        )
        assert not [name for name in kinds if "__dbt" in name]
        expected = {"rides": "r", "stg_rides": "v", "station_totals": "r", "district_days": "m", "ride_log": "r"}
        assert kinds.items() >= expected.items()

    def test_view(self, example):
        assert example.rows("select * from stg_rides order by ride_id") == [
            (r.id, r.bike, r.station, r.start, r.day, r.minutes, r.fare, r.is_member) for r in example.rides
        ]

    def test_table(self, example):
        rides = defaultdict(list, grouped(example.rides, lambda ride: ride.station))
        assert example.rows("select * from station_totals order by station_id") == [
            (id, station["station_name"], len(rides[id]), revenue(rides[id])) for id, station in STATIONS.items()
        ]

    def test_view_of_a_swapped_table(self, example):
        counts = {station: len(rides) for station, rides in grouped(example.rides, lambda ride: ride.station)}
        assert example.rows("select * from busiest_stations order by station_id") == [
            (station, 1 + sum(other > count for other in counts.values())) for station, count in counts.items()
        ]

    def test_materialized_view(self, example):
        groups = grouped(example.rides, lambda ride: (STATIONS[ride.station]["district"], ride.day))
        assert example.rows("select * from district_days order by 1, 2") == [
            (*key, len(rides), revenue(rides)) for key, rides in groups
        ]

    def test_append(self, example):
        assert example.rows("select ride_id, station_id, ride_date, minutes, fare from ride_log order by 1") == [
            (ride.id, ride.station, ride.day, ride.minutes, ride.fare) for ride in example.rides
        ]

    def test_delete_and_insert(self, example):
        assert example.rows("select * from station_days order by 1, 2") == [
            (*key, len(rides), sum(ride.minutes for ride in rides))
            for key, rides in grouped(example.rides, lambda ride: (ride.station, ride.day))
        ]

    def test_merge(self, example):
        assert example.rows("select bike_id, last_ride_at from bikes order by 1") == [
            (bike, max(ride.start for ride in rides)) for bike, rides in grouped(example.rides, lambda ride: ride.bike)
        ]

    def test_microbatch(self, example):
        assert example.rows("select day::date, revenue from daily_revenue order by 1") == [
            (day, revenue(rides)) for day, rides in grouped(example.rides, lambda ride: ride.day)
        ]

    def test_contract(self, example):
        assert example.columns("station_totals") == [
            ("revenue", "numeric(10,2)"),
            ("rides", "bigint"),
            ("station_id", "integer"),
            ("station_name", "character varying(40)"),
        ]
        constraints = "select contype, conkey from pg_constraint where conrelid = 'station_totals'::regclass order by 1"
        assert example.rows(constraints) == [("c", [4]), ("p", [1])]
        with pytest.raises(psycopg2.errors.NotNullViolation):
            example.cursor.execute("insert into station_totals values (9, null, 0, 0)")
        with pytest.raises(psycopg2.errors.CheckViolation):
            example.cursor.execute("insert into station_totals values (9, 'Nowhere', 0, -1)")

    def test_indexes(self, example):
        assert example.rows(
            "select tablename, split_part(indexdef, ' USING ', 2), indexdef like 'CREATE UNIQUE%' from pg_indexes"
            " where schemaname = 'bike_hire' order by 1, 2"
        ) == [
            ("district_days", "hash (district)", False),
            ("station_totals", "btree (station_id)", True),
            ("station_totals", "btree (station_name)", True),
        ]

    def test_grants(self, example):
        example.cursor.execute("grant connect on database dbt to analyst; grant usage on schema bike_hire to analyst")
        example.cursor.execute("set role analyst")
        try:
            assert example.rows("select sum(revenue) from station_totals") == [(revenue(example.rides),)]
            assert example.rows("select sum(rides) from district_days") == [(len(example.rides),)]
            for statement in ("select * from stg_rides", "delete from station_totals"):
                with pytest.raises(psycopg2.errors.InsufficientPrivilege):
                    example.cursor.execute(statement)
        finally:
            example.cursor.execute("reset role")

    def test_persisted_docs(self, example):
        for relation, text in {
            "stg_rides": "The rides that have arrived so far.",
            "station_totals": "Each station's rides and revenue.",
            "district_days": "Rides and revenue by district and day.",
        }.items():
            assert example.rows(f"select obj_description('{relation}'::regclass, 'pg_class')") == [(text,)]
        assert example.rows(
            "select col_description('stg_rides'::regclass, 7), col_description('station_totals'::regclass, 4)"
        ) == [("Zero if the ride wasn't charged.", "The sum of the fares, in €.")]

    @pytest.mark.lakewire_only
    def test_stream_of_a_model(self, example):
        assert example.rows("select * from long_rides order by 1") == [
            (ride.id, ride.minutes) for ride in example.rides if ride.minutes >= 30
        ]

    @pytest.mark.lakewire_only
    def test_schedules(self, example):
        for dataset, schedule in {
            "dock_readings": "EVERY 1 HOURS",
            "long_rides": "MANUAL",
            "station_lows": "EVERY 2 HOURS",
            "district_days": "CRON '0 0 6 * * ?' AT TIME ZONE 'Europe/Lisbon'",
        }.items():
            assert ("Refresh Schedule", schedule) in [row[:2] for row in example.rows(f"describe extended {dataset}")]


class TestFirstRun(EveryRun):
    @pytest.fixture
    def example(self, after_first):
        return after_first

    def test_columns_before_they_change(self, example):
        assert "is_member" not in dict(example.columns("ride_log"))
        assert dict(example.columns("bikes"))["label"] == "character varying(5)"
        assert example.rows("select label, rides from bikes order by bike_id") == [
            (f"b-{bike}", len(rides)) for bike, rides in grouped(example.rides, lambda ride: ride.bike)
        ]

    @pytest.mark.lakewire_only
    def test_stream_of_files(self, example):
        assert example.rows("select * from station_lows order by 1") == [(1, 2, 2), (2, 5, 1), (3, 7, 1)]


class TestSecondRun(EveryRun):
    @pytest.fixture
    def example(self, after_second):
        return after_second

    def test_appended_column_is_null_in_old_rows(self, example):
        assert example.rows("select is_member from ride_log order by ride_id") == [
            (ride.is_member if ride.day.day > 2 else None,) for ride in RIDES
        ]

    def test_columns_are_added_dropped_and_widened(self, example):
        assert example.columns("bikes") == [
            ("bike_id", "integer"),
            ("label", "character varying(20)"),
            ("last_ride_at", "timestamp without time zone"),
            ("minutes", "bigint"),
        ]
        assert example.rows("select label, minutes from bikes order by bike_id") == [
            (f"bicycle-{bike}", sum(ride.minutes for ride in rides))
            for bike, rides in grouped(RIDES, lambda ride: ride.bike)
        ]

    @pytest.mark.lakewire_only
    def test_stream_of_files_reads_each_once(self, example):
        assert example.rows("select * from station_lows order by 1") == [(1, 2, 2), (2, 0, 2), (3, 7, 1)]

    def test_data_tests_and_unit_tests(self, example, on_postgres):
        example.dbt("test")
        statuses = defaultdict(list)
        for result in example.artifact("run_results")["results"]:
            statuses[result["unique_id"].partition(".")[0]].append(result["status"])
        assert statuses["test"] == ["pass"] * (6 if on_postgres else 7)
        assert statuses["unit_test"] == ["pass"] * 2

    def test_docs_generate(self, example):
        example.dbt("docs", "generate")
        catalog = example.artifact("catalog")
        assert catalog["errors"] is None
        nodes = {node["metadata"]["name"]: node for node in catalog["nodes"].values()}
        models = {path.stem for path in (example.folder / "models").rglob("*.sql")}
        assert nodes.keys() == models | {"rides", "stations", "station_history", "dock_history"}
        assert [nodes[name]["metadata"]["type"] for name in ("station_totals", "stg_rides", "district_days")] == [
            "BASE TABLE",
            "VIEW",
            "MATERIALIZED VIEW",
        ]
        totals = nodes["station_totals"]
        assert totals["metadata"]["owner"] == example.environment["PGUSER"]
        assert totals["metadata"]["comment"] == "Each station's rides and revenue."
        assert totals["columns"]["revenue"] == {
            "name": "revenue",
            "index": 4,
            "type": "numeric(10,2)",
            "comment": "The sum of the fares, in €.",
        }
        assert list(catalog["sources"]["source.bike_hire.hire_system.rides"]["columns"]) == list(read_seed("rides")[0])

    def test_source_freshness(self, example):
        example.dbt("source", "freshness")
        (result,) = example.artifact("sources")["results"]
        latest = max(row["ended_at"] for row in read_seed("rides"))
        assert (result["status"], result["max_loaded_at"]) == ("warn", f"{latest.replace(' ', 'T')}+00:00")

    def test_snapshots(self, example):
        changed = datetime(2024, 3, 3)
        example.cursor.execute(f"update stations set docks = 20, updated_at = '{changed}' where station_id = 2")
        example.cursor.execute("delete from stations where station_id = 5")
        example.dbt("snapshot")

        history = [
            (id, int(row["docks"]), datetime.fromisoformat(row["updated_at"]), changed if id == 2 else None)
            for id, row in STATIONS.items()
        ]
        history.insert(2, (2, 20, changed, None))
        assert (
            example.rows("select station_id, docks, dbt_valid_from, dbt_valid_to from station_history order by 1, 3")
            == history
        )
        assert example.rows(
            "select station_id, docks, dbt_valid_to is null from dock_history order by 1, dbt_valid_from"
        ) == [(1, 12, True), (2, 8, False), (2, 20, True), (3, 10, True), (4, 6, True), (5, 4, False)]
