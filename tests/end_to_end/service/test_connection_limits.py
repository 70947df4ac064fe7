"""The limits on connections and unread responses, over each kind of socket."""

import http.client
import json
import resource
import socket
import ssl
from contextlib import chdir
from urllib.parse import urlsplit

import pytest
import trustme

from tests.support.processes import COMMAND
from tests.support.waiting import TIMEOUT, eventually_sync

TEXT = "word " * 400_000


def serve_after(workspace, ulimit, **variables):
    workspace.write({"limited": f'#!/bin/sh\nulimit {ulimit}\nexec "{COMMAND}"\n'})
    (script := workspace.folder / "limited").chmod(0o700)
    workspace.command = str(script)
    return workspace.serve(**variables)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_the_soft_limit_on_open_files_is_raised(workspace):
    daemon = serve_after(workspace, "-Sn 128")
    soft, hard = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    assert soft == min(hard, 1024 * 1024)


@pytest.mark.parametrize("kind", ["tls", "unix"])
def test_idle_and_stalled_clients_do_not_take_a_port_down(workspace, kind):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    workspace.write(
        {"tls.pem": authority.issue_cert("localhost").private_key_and_cert_chain_pem.bytes()}
    )
    variables = {
        "tls": {"MDDB_TLS_ENABLED": "true", "MDDB_TLS_CERT": "tls.pem", "MDDB_TLS_KEY": "tls.pem"},
        "unix": {"MDDB_HTTP_ADDR": "unix:rest.sock"},
    }[kind]
    daemon = serve_after(workspace, "-n 128", MDDB_SEND_TIMEOUT="5s", **variables)

    def connect():
        if kind == "tls":
            address = ("localhost", urlsplit(daemon.rest_url).port)
            return workspace.enter_context(socket.create_connection(address, TIMEOUT))
        peer = workspace.enter_context(socket.socket(socket.AF_UNIX))
        peer.connect("rest.sock")
        peer.settimeout(TIMEOUT)
        return peer

    def post(route, **body):
        client = http.client.HTTPConnection("localhost")
        workspace.callback(client.close)
        client.sock = connect()
        if kind == "tls":
            client.sock = context.wrap_socket(client.sock, server_hostname="localhost")
        client.request("POST", f"/v1/{route}", json.dumps(body))
        return client.getresponse()

    workspace.enter_context(chdir(workspace.folder))  # The path of a socket must be short.
    idle = [connect() for _ in range(150)]
    assert json.load(post("health"))["status"] == "healthy"
    assert idle[0].recv(1) == b""
    assert post("add", collection="notes", key="a.md", contentMd=TEXT).read()
    unread = post("get", collection="notes", key="a.md")
    assert json.load(post("get", collection="notes", key="a.md"))["contentMd"] == TEXT
    eventually_sync(daemon.log.read_text, lambda log: "MDDB_SEND_TIMEOUT" in log)
    with pytest.raises((http.client.IncompleteRead, OSError)):
        unread.read()
    assert daemon.stop() == 0
    assert len(daemon.log.read_text().splitlines()) == 2
