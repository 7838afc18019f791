"""The routes under the pages."""

import http.client
import json
import time
from urllib.parse import urlsplit

import pytest


@pytest.fixture
def post(server, db):
    def send(route, body, token="", timeout=120, **headers):
        connection = http.client.HTTPConnection(urlsplit(server.http_url).netloc, timeout=timeout)
        headers = {"content-type": "application/json", "authorization": f"Bearer {token}"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        try:
            connection.request("POST", f"/api/{route}", body if isinstance(body, bytes) else json.dumps(body), headers)
            response = connection.getresponse()
            assert not response.getheader("set-cookie") and not response.getheader("access-control-allow-origin")
            assert "frame-ancestors 'none'" in response.getheader("content-security-policy")
            return response.status, json.load(response)
        finally:
            connection.close()

    return send


@pytest.fixture
def user(db, post, request):
    name = request.node.name[:60]
    db.execute(f"CREATE USER {name} PASSWORD 'secret'")
    return name, post("login", {"user": name, "password": "secret"})[1]["token"]


def until(db, sql, *parameters):
    while not db.execute(sql, parameters).fetchone()[0]:
        time.sleep(0.05)


def test_sql_needs_a_login_and_runs_as_its_user(post, user):
    name, token = user
    who = {"sql": "SELECT current_user AS who, NULL AS a, '' AS b"}
    assert post("sql", who, token) == (
        200,
        {"names": ["who", "a", "b"], "rows": [[name, None, ""]], "truncated": False, "notices": []},
    )
    assert post("sql", {"sql": "TABLE shop.gold.daily_revenue"}, token)[1]["code"] == "42501"
    assert post("sql", {"sql": "TABLE system.pipelines.datasets"}, token)[1]["rows"] == []
    assert [post("sql", who, wrong)[0] for wrong in ("", token[:-1])] == [401, 401]
    post("logout", {}, token)
    assert post("sql", who, token)[0] == 401


@pytest.mark.parametrize(
    "ending",
    [
        "ALTER USER {} PASSWORD 'other'",
        "ALTER USER {} NOLOGIN",
        "DROP USER {}",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{}'",
    ],
)
def test_a_login_ends_with_its_right_to_exist(post, db, ending):
    name = f"leaver{len(ending)}"
    db.execute(f"CREATE USER {name} PASSWORD 'secret'")
    token = post("login", {"user": name, "password": "secret"})[1]["token"]
    assert post("sql", {"sql": "SELECT 1"}, token)[0] == 200
    db.execute(ending.format(name))
    assert post("sql", {"sql": "SELECT 1"}, token)[0] == 401


def test_a_wrong_password_and_an_unknown_user_look_alike_and_are_audited(post, db, user):
    for name in (user[0], "nobody"):
        status, refusal = post("login", {"user": name, "password": "guess"})
        assert (status, refusal["message"]) == (401, f'password authentication failed for user "{name}"')
    until(db, "SELECT count(*) FROM system.access.audit WHERE user_name = %s AND sqlstate = '28P01'", user[0])


def test_other_sites_are_refused_even_with_a_token(post, user, server):
    one = {"sql": "SELECT 1"}
    assert post("sql", one, user[1], origin=server.http_url)[0] == 200
    for headers in (
        {"origin": "http://example.invalid"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ):
        assert post("sql", one, user[1], **headers)[0] == 403
        assert post("login", {"user": user[0], "password": "secret"}, **headers)[0] == 403
    assert post("sql", one, user[1], content_type="text/plain")[0] == 415


def test_requests_and_answers_are_bounded(post, user):
    assert [post("login", body)[0] for body in (b"{", b"[]", b" " * 9000)] == [400, 400, 413]
    answer = post("sql", {"sql": "SELECT repeat('x', 1000) FROM generate_series(1, 100000)"}, user[1])[1]
    assert answer["truncated"] and 10_000 < len(answer["rows"]) < 20_000
    for sql in ("BEGIN", "COPY (SELECT 1) TO STDOUT"):
        assert post("sql", {"sql": sql}, user[1])[1]["code"] == "0A000"
    assert post("sql", {"sql": "SELECT 1"}, user[1])[1]["rows"] == [["1"]]


def test_a_users_oldest_login_makes_room(post, user):
    tokens = [post("login", {"user": user[0], "password": "secret"})[1]["token"] for _ in range(16)]
    assert [post("sql", {"sql": "SELECT 1"}, token)[0] for token in (user[1], tokens[0])] == [401, 200]


def test_an_abandoned_statement_is_cancelled(post, user):
    with pytest.raises(TimeoutError):
        post("sql", {"sql": "SELECT pg_sleep(3600)"}, user[1], timeout=1)
    assert post("sql", {"sql": "SELECT 1"}, user[1])[1]["rows"] == [["1"]]
