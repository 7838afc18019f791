"""Runs in Superset's own environment. Does through its REST API what a user does in its pages, and prints JSON."""

import json
import sys

from flask_migrate import upgrade
from superset.app import create_app

PASSWORD = "only-for-this-test"

app = create_app()
with app.app_context():
    upgrade()
    security = app.appbuilder.sm
    app.appbuilder.add_permissions(update_perms=True)
    security.sync_role_definitions()
    security.add_user("admin", "A", "Tester", "admin@example.com", security.find_role("Admin"), PASSWORD)

client = app.test_client()
headers = {}


def call(path, body=None):
    response = client.open(f"/api/v1/{path}", method="GET" if body is None else "POST", json=body, headers=headers)
    assert response.status_code < 300, f"{path}: {response.text}"
    return response.json


token = call("security/login", {"username": "admin", "password": PASSWORD, "provider": "db"})["access_token"]
headers["Authorization"] = f"Bearer {token}"

connection = {"database_name": "sample", "sqlalchemy_uri": sys.argv[1]}
call("database/test_connection/", connection)
database = call("database/", connection)["id"]
dataset = call("dataset/", {"database": database, "schema": "public", "table_name": "daily_sales"})["id"]
month = {"columnType": "BASE_AXIS", "expressionType": "SQL", "sqlExpression": "day", "label": "day", "timeGrain": "P1M"}
sales = {"expressionType": "SIMPLE", "aggregate": "SUM", "column": {"column_name": "total"}, "label": "sales"}
period = {"col": "day", "op": "TEMPORAL_RANGE", "val": "2024-01-01 : 2024-03-01"}
chart = {
    "datasource": {"id": dataset, "type": "table"},
    "queries": [{"columns": [month], "metrics": [sales], "filters": [period], "orderby": [[sales, True]]}],
}
orders = call(f"database/{database}/table_metadata/?schema=public&name=orders")
typed = {"database_id": database, "schema": "public", "sql": "select name from customers order by id"}
seen = {
    "schemas": sorted(call(f"database/{database}/schemas/")["result"]),
    "tables": sorted(each["value"] for each in call(f"database/{database}/tables/?q=(schema_name:public)")["result"]),
    "columns": {each["column_name"]: each["type"] for each in call(f"dataset/{dataset}")["result"]["columns"]},
    "foreign_keys": [(key["column_names"], key["referred_table"]) for key in orders["foreignKeys"]],
    "chart": call("chart/data", chart)["result"][0]["data"],
    "sql_lab": call("sqllab/execute/", typed)["data"],
}
print(json.dumps(seen))
