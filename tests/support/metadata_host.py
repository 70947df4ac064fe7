"""An HTTPS server on loopback that publishes OAuth clients' metadata documents."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

HOST = "127.0.0.1"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.responses.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class MetadataHost(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.authority, self.responses, self.requests = trustme.CA(), {}, []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(HOST).configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def publish(self, status=200, headers=None, body=None, **changes):
        """Publish a valid document with some changes, and return its URL."""
        path = f"/clients/{len(self.responses)}.json"
        url = f"https://{HOST}:{self.server_port}{path}"
        document = {
            "client_id": url,
            "client_name": "Published agent",
            "redirect_uris": [f"http://{HOST}/callback"],
        }
        body = body or json.dumps(document | changes).encode()
        self.responses[path] = status, headers or {}, body
        return url
