import http.client
import json
import ssl
import stat
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from msgspec.structs import fields

from browline.errors import BrowlineError, InputError
from browline.service.client import _Connection, connect_service
from browline.service.endpoint import TOKEN_NAME, read_token
from browline.service.handlers import COMMAND_HANDLERS, AbsolutePath
from browline.service.http import network
from browline.service.http.routes import MAX_LISTENERS, MAX_REQUEST_BYTES, make_app
from browline.state.settings import DashboardSettings
from tests.support.cli import run_cli, run_cli_json
from tests.support.service_fixtures import make_route_url, send_request, start_in_process_service, wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_in_process_service(tmp_path_factory.mktemp("state"), ("camera", "imu")) as service:
        yield service


def get_status_code(*args, **options):
    with send_request(*args, **options) as response:
        assert not any(name.lower().startswith(("access-control", "set-cookie")) for name in response.headers)
        return response.status


def list_routes(service):
    routes = [(route.method, route.resource.canonical[1:]) for route in make_app(service).router.routes()]
    assert len(routes) > 20
    return routes


def test_every_route_requires_the_token(service):
    token = read_token(service.state_directory)
    for method, path in [*list_routes(service), ("GET", "nowhere"), ("OPTIONS", "api/teach")]:
        url = service.dashboard_url + path
        assert get_status_code(url, method) == 401, path
        assert get_status_code(url, method, connection=_Connection(service.state_directory), Host="localhost") == 401, (
            path
        )
        for wrong_token in ("", "None", token[:-1], token + "0", "%C3%A9"):
            assert (
                get_status_code(f"{url}?token={wrong_token}", method, Authorization=f"Bearer {wrong_token}") == 401
            ), path


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "iframe"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "image"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.example"},
    ],
)
def test_every_route_rejects_cross_origin_requests_with_a_valid_token(service, headers):
    assert {
        get_status_code(make_route_url(service, path), method, **headers) for method, path in list_routes(service)
    } == {403}


def test_cross_site_navigation_with_the_token_is_allowed(service):
    with send_request(service.link, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document") as response:
        assert response.status == 200 and response.headers["Cache-Control"] == "no-store"
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("command_name", ["model", "restore", "record"])
def test_file_paths_are_rejected_over_tcp(service, command_name, tmp_path):
    assert (
        get_status_code(make_route_url(service, f"api/{command_name}"), "POST", {"path": str(tmp_path / "a.mcap")})
        == 403
    )
    assert not list(tmp_path.iterdir())


def test_every_path_field_is_declared_to_the_file_access_guard():
    for handler in COMMAND_HANDLERS.values():
        path_fields = [field.name for field in fields(handler) if field.type in (AbsolutePath, AbsolutePath | None)]
        assert path_fields == list(handler.path_fields), handler


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b'{"label": "\xff"}', b"[" * 50_000, {"label": 1}, {"label": "a", "seconds": -1}, {"lable": "a"}],
    ids=range(7),
)
def test_invalid_request_body_returns_400_with_the_cause(service, body):
    with send_request(make_route_url(service, "api/teach"), "POST", body) as response:
        assert response.status == 400 and "invalid request body for `teach`" in json.load(response)["error"]


def test_stop_accepts_only_job_names(service):
    assert [get_status_code(make_route_url(service, "api/stop"), "POST", {"job": job}) for job in ("record", "zz")] == [
        200,
        400,
    ]


@pytest.mark.parametrize("flag", [0, 1])
def test_probabilities_are_included_on_request(service, flag):
    with send_request(make_route_url(service, f"api/decisions?probabilities={flag}")) as response:
        decision = json.loads(next(line for line in response if b"confidence" in line))
    assert ("probabilities" in decision) == bool(flag)


def test_body_size_query_and_listener_limits_are_enforced(service):
    assert get_status_code(make_route_url(service, "api/teach"), "POST", {"label": "a" * MAX_REQUEST_BYTES}) == 413
    for path in ("api/imu?after=nan", "api/events?seconds=x", "api/diary?day=1", "api/diary?day=9999-12-31"):
        assert get_status_code(make_route_url(service, path)) == 400
    with ExitStack() as listeners:
        for _ in range(MAX_LISTENERS):
            assert listeners.enter_context(send_request(make_route_url(service, "api/events"))).status == 200
        assert get_status_code(make_route_url(service, "api/events")) == 429
        assert connect_service(service.state_directory).send_command("classes").payload["classes"]
    wait_until(lambda: get_status_code(make_route_url(service, "api/events")) == 200)


def test_replaced_and_truncated_tokens_are_rejected(state_directory):
    with (
        start_in_process_service(state_directory) as service,
        send_request(make_route_url(service, "api/decisions")) as stream,
    ):
        link = run_cli_json("service", "link", "--new-token")["url"]
        stream.read()  # returns when the service closes the stream
        assert (get_status_code(service.link), get_status_code(link)) == (401, 200)
        (state_directory / TOKEN_NAME).write_text("a")
        assert get_status_code(f"{service.dashboard_url}?token=a") == 401


def test_https_certificate_matches_the_link_and_state_files_are_private(state_directory):
    with start_in_process_service(state_directory, https=True) as service:
        link, address = run_cli_json("service", "link"), urlsplit(service.dashboard_url).netloc
        tls_context = ssl.create_default_context(cafile=state_directory / network.CERTIFICATE_NAME)
        assert get_status_code(link["url"], connection=http.client.HTTPSConnection(address, context=tls_context)) == 200
        assert link["url"].startswith("https://") and link[
            "certificate_sha256"
        ] == network.compute_certificate_fingerprint(state_directory)
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            get_status_code(link["url"])
        assert "█" in run_cli("service", "link").stdout
        assert not [
            path for path in [state_directory, *state_directory.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077
        ]


def test_https_is_required_except_on_loopback():
    assert network.format_dashboard_url(DashboardSettings(), 1) == "http://127.0.0.1:1/"
    assert network.format_dashboard_url(DashboardSettings(listen="::1"), 1) == "http://[::1]:1/"
    assert all(
        network.uses_https(DashboardSettings(listen=address, https=False)) for address in ("0.0.0.0", "::", "192.0.2.1")
    )
    assert not any("0.0.0.0" in link for link in network.list_dashboard_links("https://0.0.0.0:1/", "t"))
    with pytest.raises(InputError, match="cannot listen"):
        network.uses_https(DashboardSettings(listen=""))


def test_corrupt_key_regenerates_the_certificate(tmp_path):
    network.load_tls_context(tmp_path)
    fingerprint = network.compute_certificate_fingerprint(tmp_path)
    network.load_tls_context(tmp_path)
    assert network.compute_certificate_fingerprint(tmp_path) == fingerprint
    (tmp_path / network.KEY_NAME).write_text("")
    network.load_tls_context(tmp_path)
    assert network.compute_certificate_fingerprint(tmp_path) != fingerprint


def test_used_port_falls_back_to_a_free_port(service, caplog):
    used_port = urlsplit(service.dashboard_url).port
    with network.open_listener(DashboardSettings(port=used_port)) as listener:
        assert listener.getsockname()[1] != used_port and "cannot listen" in caplog.text


def test_long_state_path_allows_exactly_one_service(tmp_path):
    state_directory = tmp_path / ("deep" * 30) / ("é" * 60)
    assert connect_service(state_directory) is None
    with start_in_process_service(state_directory):
        with pytest.raises(BrowlineError, match="already runs"), start_in_process_service(state_directory):
            pass
        assert connect_service(state_directory).get_status()["model"]["name"] == "starter.brow"
    assert connect_service(state_directory) is None
