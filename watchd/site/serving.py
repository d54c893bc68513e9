"""Serves the site to this machine alone."""

from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from watchd.errors import BadInput

LOOPBACK = "127.0.0.1"


class _Handler(SimpleHTTPRequestHandler):
    def handle(self) -> None:
        with suppress(ConnectionError):  # a browser that has moved on
            super().handle()

    def send_head(self) -> Any:
        # A page elsewhere can point its own name at this address, and would then be let read the site.
        with suppress(ValueError):
            if urlsplit(f"//{self.headers.get('Host', LOOPBACK)}").hostname in (LOOPBACK, "localhost", "::1"):
                return super().send_head()
        self.send_error(HTTPStatus.FORBIDDEN, "Ask for a page of the site at localhost")
        return None

    def list_directory(self, path: Any) -> None:
        self.send_error(HTTPStatus.NOT_FOUND)

    def send_header(self, keyword: str, value: str) -> None:
        if keyword != "Last-Modified":  # it counts whole seconds, and two sites can be closer than that
            super().send_header(keyword, value)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        self.send_header("X-Content-Type-Options", "nosniff")
        super().end_headers()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def open_server(site: Path, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((LOOPBACK, port), partial(_Handler, directory=str(site)))
    except OSError as error:
        raise BadInput(f"port {port} can't be used: {error.strerror}; --port 0 takes any free one") from None
