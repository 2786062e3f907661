"""HTTP sessions, raw sockets and assertions on problem documents."""

import contextlib
import socket
import time
from urllib.parse import urlsplit

import httpx


class HttpSession(httpx.Client):
    """An authenticated HTTP client, for requests that the typed client would not send."""

    def __init__(self, url, key):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60)


def assert_problem(response, status):
    """Assert that `response` is a problem document with `status`, and return the document."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    assert document["type"].startswith("urn:scorenorm:problem:")
    return document


def open_socket(server):
    """Return a TCP connection to `server`."""
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


def format_request_head(server, method_and_path, extra_headers="Accept: */*"):
    """Return the request line and headers of an authenticated HTTP/1.1 request, as bytes."""
    headers = f"Host: x\r\nAuthorization: Bearer {server.key}\r\n{extra_headers}"
    return f"{method_and_path} HTTP/1.1\r\n{headers}\r\n\r\n".encode()


@contextlib.contextmanager
def start_upload(server, delay_seconds=0.5):
    """Send a score upload without its last byte, and wait `delay_seconds` for the server to start on it.

    Yields a function that sends the last byte and returns the response's status code.
    """
    body = b"user_id,label,score\n" + b"alice,genuine,1\n" * 10_000
    with open_socket(server) as connection:
        connection.sendall(
            format_request_head(server, "POST /v1/matchers/face/scores", f"Content-Length: {len(body)}")
            + body[:-1]
        )
        time.sleep(delay_seconds)

        def finish_upload():
            connection.sendall(body[-1:])
            return int(connection.recv(100).split()[1])

        yield finish_upload
