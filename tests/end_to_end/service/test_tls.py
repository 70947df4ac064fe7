import itertools
import json
import re
import socket
import ssl
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from config.settings import Settings
from config.sources import BadSettings
from mddbd.http.tls import tls_context
from tests.support import wire
from tests.support.waiting import TIMEOUT

TLS = {"MDDB_TLS_ENABLED": "true", "MDDB_TLS_CERT": "cert.pem", "MDDB_TLS_KEY": "key.pem"}
MUTUAL = TLS | {"MDDB_TLS_CLIENT_CA": "ca.pem"}


@pytest.fixture
def authority(workspace):
    authority = trustme.CA()
    server = authority.issue_cert("localhost")
    key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None)
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    workspace.write(
        {
            "ca.pem": authority.cert_pem.bytes(),
            "cert.pem": server.cert_chain_pems[0].bytes(),
            "key.pem": server.private_key_pem.bytes(),
            "other-key.pem": authority.private_key_pem.bytes(),
            "locked-key.pem": locked,
            "notes.md": "# Notes",
        }
    )
    return authority


def responding_ports(daemon, authority, signer=None, scheme="https"):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    if signer:
        signer.issue_cert("client.example").configure_cert(context)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    answers = 0
    ping = wire.as_bytes(wire.request("ping"))
    for url, body in ((f"{daemon.rest_url}/health", None), (daemon.mcp_url, ping)):
        with suppress(OSError), opener.open(url.replace("https", scheme), body, TIMEOUT) as r:
            answers += bool(json.load(r))
    return answers


def test_both_ports_speak_only_tls(workspace, authority):
    daemon = workspace.serve(**TLS)
    assert responding_ports(daemon, authority) == 2
    assert responding_ports(daemon, authority, scheme="http") == 0
    assert (daemon.stop(), daemon.log.read_text()) == (0, "")


@pytest.mark.parametrize(("mode", "without_one"), [("require", 0), ("request", 2)])
def test_client_certificates(workspace, authority, mode, without_one):
    daemon = workspace.serve(**MUTUAL, MDDB_TLS_CLIENT_AUTH=mode)
    assert responding_ports(daemon, authority, signer=authority) == 2
    assert responding_ports(daemon, authority, signer=trustme.CA()) == 0
    assert responding_ports(daemon, authority) == without_one
    assert workspace.json("health")["status"] == "healthy"


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"tls_cert": None}, "needs MDDB_TLS_CERT"),
        ({"tls_key": None}, "needs MDDB_TLS_KEY"),
        ({"tls_client_auth": "require"}, "needs MDDB_TLS_CLIENT_CA"),
        ({"tls_cert": "absent.pem"}, "absent.pem (MDDB_TLS_CERT): No such file"),
        ({"tls_cert": "notes.md"}, "notes.md (MDDB_TLS_CERT) holds no certificate"),
        ({"tls_key": "notes.md"}, "notes.md (MDDB_TLS_KEY) is not the key of cert.pem"),
        ({"tls_key": "other-key.pem"}, "other-key.pem (MDDB_TLS_KEY) is not the key"),
        ({"tls_key": "locked-key.pem"}, "no passphrase"),
        ({"tls_client_ca": "notes.md"}, "notes.md (MDDB_TLS_CLIENT_CA) holds no certificate"),
        ({"tls_enabled": None}, "no effect unless MDDB_TLS_ENABLED"),
    ],
)
def test_a_missing_or_bad_file_is_named(workspace, authority, monkeypatch, changes, says):
    monkeypatch.chdir(workspace.folder)
    given = {"tls_enabled": True, "tls_cert": "cert.pem", "tls_key": "key.pem"} | changes
    with pytest.raises(BadSettings, match=re.escape(says)):
        tls_context(Settings(**wire.without_nones(given)))


def test_a_missing_file_stops_startup(workspace):
    finished = workspace.run(**TLS)
    assert (finished.returncode, b"cannot read cert.pem" in finished.stderr) == (1, True)
    assert list(workspace.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("variables", "beginning"),
    [({}, b"GET /health HTTP/1.1\r\nHost: loc"), (TLS, b"\x16\x03\x01\x02\x00\x01")],
    ids=["headers", "handshake"],
)
def test_a_connection_that_stalls_is_dropped(workspace, authority, variables, beginning):
    daemon = workspace.serve(**variables, MDDB_IDLE_TIMEOUT="100ms")
    for url, sent in itertools.product((daemon.rest_url, daemon.mcp_url), (b"", beginning)):
        with socket.create_connection(("localhost", urlsplit(url).port), TIMEOUT) as stalled:
            stalled.sendall(sent)
            with suppress(ConnectionResetError):
                assert stalled.recv(1) == b""


def test_production_lists_all_that_is_missing(workspace):
    finished = workspace.run(MDDB_PRODUCTION="true", MDDB_CORS_ORIGINS="*")
    assert finished.returncode == 1
    assert re.findall(r"MDDB_(\w+)", finished.stderr.decode()) == [
        "PRODUCTION",
        "AUTH_ENABLED",
        "AUTH_JWT_SECRET",
        "TLS_ENABLED",
        "TLS_INSECURE_OK",
        "RATE_LIMIT_ENABLED",
        "MCP_RATE_LIMIT_ENABLED",
        "CORS_ORIGINS",
    ]


@pytest.mark.parametrize("transport", [TLS, {"MDDB_TLS_INSECURE_OK": "true"}])
def test_production_starts_when_nothing_is_missing(workspace, authority, transport):
    switches = ("PRODUCTION", "AUTH_ENABLED", "RATE_LIMIT_ENABLED", "MCP_RATE_LIMIT_ENABLED")
    variables = {f"MDDB_{switch}": "true" for switch in switches}
    assert workspace.serve(**variables, **transport, MDDB_AUTH_JWT_SECRET="s" * 32).stop() == 0


def test_silent_connections_do_not_block_shutdown(workspace, authority):
    daemon = workspace.serve(**TLS)
    address, context = ("localhost", urlsplit(daemon.rest_url).port), ssl.create_default_context()
    authority.configure_trust(context)
    with (
        socket.create_connection(address),
        context.wrap_socket(socket.create_connection(address), server_hostname="localhost"),
    ):
        assert (daemon.stop(), daemon.log.read_text()) == (0, "")


def test_only_a_required_client_certificate_allows_any_address(workspace, authority):
    exposed = MUTUAL | {"MDDB_HTTP_ADDR": ":0", "MDDB_MCP_ADDR": ":0"}
    refused = workspace.run(**exposed, MDDB_TLS_CLIENT_AUTH="request")
    assert b"without authentication" in refused.stderr
    assert responding_ports(workspace.serve(**exposed), authority, signer=authority) == 2
