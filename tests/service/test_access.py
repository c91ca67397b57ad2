import re

import httpx2
import pytest
from fastapi.routing import iter_route_contexts

from kernelgold_service.app import ROUTERS
from tests.support.servers import bearer, manage, start_server

ROLES = ["read", "submit", "admin"]
ROUTES = sorted(
    (method, route.path)
    for router in ROUTERS
    for route in iter_route_contexts(router.routes)
    for method in route.methods
    if not route.path.startswith(("/healthz", "/signin", "/signout", "/static"))
)


def role_for(method, path):
    """Worked out from the path alone, so that a route with a missing or weak check fails."""
    if re.search("/tokens|/webhooks", path):
        return "admin"
    if method in ("GET", "HEAD") or path.endswith("/lookup"):
        return "read"
    return "submit" if re.search("^/api/v1/runs|/branches/|/for-branch|/weights/", path) else "admin"


def refusal(server, method, path, headers):
    answer = server.http.send(httpx2.Request(method, server.url + re.sub(r"{.*?}", "0", path), headers=headers))
    assert answer.status_code < 500, (method, path)
    if answer.has_redirect_location and answer.headers["location"].lstrip("./").startswith("signin"):
        return 401
    return answer.status_code if answer.status_code in (401, 403) else None


def signed_in(server, token, headers=None):
    """The header that a browser sends from then on."""
    answer = httpx2.get(f"{server.url}/signin", params={"token": token}, headers=headers, trust_env=False)
    return {"Cookie": answer.headers["set-cookie"].partition(";")[0]}


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    settings = {"PUBLIC_READ": "1", "ADMIN_TOKEN": ""}
    with start_server(
        tmp_path_factory.mktemp("public"), {f"KERNELGOLD_{k}": v for k, v in settings.items()}, worker=False
    ) as running:
        yield running


def test_every_route_checks_its_role(server):
    tokens = {role: bearer(server.new_token(role)) for role in ROLES}
    assert len(ROUTES) > 30
    for method, path in ROUTES:
        needed = ROLES.index(role_for(method, path))
        answers = [refusal(server, method, path, headers) for headers in ({}, bearer("wrong"), *tokens.values())]
        assert answers == [401, 401] + [403] * needed + [None] * (3 - needed), (method, path)


def test_public_read_opens_reading_alone(public):
    for method, path in ROUTES:
        assert refusal(public, method, path, {}) == (None if role_for(method, path) == "read" else 401), (method, path)


@pytest.mark.parametrize(
    ("headers", "refused"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, None),
        ({"Origin": "{url}"}, None),
        ({"Sec-Fetch-Site": "same-site", "Origin": "{url}"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
    ],
)
def test_the_cookie_makes_changes_only_from_our_own_pages(server, headers, refused):
    headers = {name: value.format(url=server.url) for name, value in headers.items()}
    headers |= signed_in(server, server.token)
    assert refusal(server, "GET", "/api/v1/tokens", headers) is None
    assert refusal(server, "POST", "/api/v1/tokens", headers) == refused


def test_a_cookie_is_a_session_that_can_be_revoked(server):
    made = server.http.post("/api/v1/tokens", json={"name": "browser", "role": "read"}).json()
    first, second, third = (signed_in(server, made["token"]) for _ in range(3))

    def accepted(*headers):
        return [refusal(server, "GET", "/api/v1/runs", each) is None for each in headers]

    session = first["Cookie"].partition("=")[2]
    assert made["token"] not in session
    assert accepted(first, {"Cookie": f"kernelgold={made['token']}"}, bearer(session)) == [True, False, False]
    assert not any(session.encode() in file.read_bytes() for file in server.data.glob("kernelgold.db*"))
    refusal(server, "POST", "/signout", first | {"Sec-Fetch-Site": "same-origin"})
    renewed = signed_in(server, made["token"], second)
    assert accepted(first, second, third, renewed) == [False, False, True, True]
    server.http.delete(f"/api/v1/tokens/{made['id']}").raise_for_status()
    assert accepted(third, renewed) == [False, False]


def test_the_first_token_is_shown_once_and_no_token_is_logged_or_stored(public):
    assert f"Sign in: {public.url}/signin?token={public.token}\n" in public.log.read_text()
    token = public.new_token("admin")
    for path in (f"/signin?token={token}", f"/{token}", f"/api/v1/suites/{token}", f"/api/v1/runs?target={token}"):
        public.http.get(path, headers=bearer(token))
    public.http.get("/api/v1/runs", headers=bearer(token + "x"))
    assert '"status": 401' in public.log.read_text()
    assert token not in public.log.read_text() + public.http.get("/metrics").text
    assert not any(token.encode() in file.read_bytes() for file in public.data.glob("kernelgold.db*"))


def test_the_command_makes_and_revokes_tokens_while_serving(server):
    def command(*arguments):
        return manage(server.data, "token", *arguments).strip()

    token = command("create", "night shift", "--role", "read")
    assert refusal(server, "GET", "/api/v1/runs", bearer(token)) is None
    command("revoke", re.search(r"(\d+)  read .* active +night shift", command("list"))[1])
    assert refusal(server, "GET", "/api/v1/runs", bearer(token)) == 401
