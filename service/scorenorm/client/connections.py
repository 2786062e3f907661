"""Sends single HTTP requests over pooled connections.

httpx can send every request, but would double a decision's latency. So the synchronous client sends
latency-sensitive requests with urllib3, unless they go through a proxy.
"""

import ipaddress
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple
lazy import urllib.request

lazy import httpx
lazy import urllib3

from scorenorm.errors import Invalid

MAX_IDLE_CONNECTIONS = 100


class HttpRequest(NamedTuple):
    """An HTTP request. `target` is the path and the query string.

    `job_timeout` is in seconds, and is None for a latency-sensitive request.
    """

    method: str
    target: str
    headers: dict[str, str]
    content: bytes | None
    job_timeout: float | None


class HttpResponse(NamedTuple):
    """An HTTP response, from either HTTP library."""

    status: int
    reason: str | None
    headers: Mapping[str, str]
    content: bytes

    @property
    def is_success(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300


class TransportFailure(NamedTuple):
    """A request that got no response. `is_unsent` means that no connection was established."""

    error: Exception
    is_unsent: bool


HttpResult = HttpResponse | TransportFailure


class _BaseConnectionPool:
    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._proxy = _find_proxy(httpx.URL(url))

    def _build_httpx_request(self, request: HttpRequest) -> httpx.Request:
        timeout = httpx.Timeout(request.job_timeout or self._timeout, connect=self._timeout)
        return httpx.Request(
            request.method,
            self._url + request.target,
            headers=request.headers,
            content=request.content,
            extensions={"timeout": timeout.as_dict()},
        )


class ConnectionPool(_BaseConnectionPool):
    """The synchronous connections to one service."""

    def send_request(self, request: HttpRequest) -> HttpResult:
        """Send `request` once, and return its response or its transport failure."""
        if not request.job_timeout and self._urllib3_pool_and_prefix:
            return self._send_with_urllib3(*self._urllib3_pool_and_prefix, request)
        try:
            return _convert_response(self._httpx_client.send(self._build_httpx_request(request)))
        except httpx.TransportError as error:
            return _convert_error(error)

    def close(self) -> None:
        """Close all connections."""
        if "_httpx_client" in vars(self):
            self._httpx_client.close()
        if self._urllib3_pool_and_prefix:
            pool, _ = self._urllib3_pool_and_prefix
            pool.close()

    @cached_property
    def _httpx_client(self) -> httpx.Client:
        return httpx.Client(transport=httpx.HTTPTransport(proxy=self._proxy))

    @cached_property
    def _urllib3_pool_and_prefix(self) -> tuple[urllib3.HTTPConnectionPool, str] | None:
        """The urllib3 pool and the service's path prefix, or None if every request has to use httpx."""
        url = httpx.URL(self._url)
        if self._proxy or url.scheme not in ("http", "https") or not url.host:
            return None
        # Both libraries trust the same certificates.
        tls_options = {"ssl_context": httpx.create_ssl_context()} if url.scheme == "https" else {}
        pool = urllib3.connection_from_url(
            str(url), maxsize=MAX_IDLE_CONNECTIONS, timeout=self._timeout, **tls_options
        )
        return pool, url.raw_path.decode().rstrip("/")

    @staticmethod
    def _send_with_urllib3(
        pool: urllib3.HTTPConnectionPool, path_prefix: str, request: HttpRequest
    ) -> HttpResult:
        method, target, headers, content, _ = request
        try:
            response = pool.urlopen(
                method,
                path_prefix + target,
                content,
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
            )
        except urllib3.exceptions.HTTPError as error:
            return TransportFailure(error, isinstance(error, urllib3.exceptions.ConnectTimeoutError))
        return HttpResponse(response.status, response.reason, response.headers, response.data)


class AsyncConnectionPool(_BaseConnectionPool):
    """The asynchronous connections to one service, for one event loop."""

    async def send_request(self, request: HttpRequest) -> HttpResult:
        """Send `request` once, and return its response or its transport failure."""
        try:
            return _convert_response(await self._httpx_client.send(self._build_httpx_request(request)))
        except httpx.TransportError as error:
            return _convert_error(error)

    async def close(self) -> None:
        """Close all connections."""
        await self._httpx_client.aclose()

    @cached_property
    def _httpx_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(proxy=self._proxy))


def _convert_response(response: httpx.Response) -> HttpResponse:
    return HttpResponse(response.status_code, response.reason_phrase, response.headers, response.content)


def _convert_error(error: httpx.TransportError) -> TransportFailure:
    return TransportFailure(error, isinstance(error, httpx.ConnectError | httpx.ConnectTimeout))


def _find_proxy(url: httpx.URL) -> httpx.Proxy | None:
    """Return the environment's proxy for `url`, or None.

    A service on this machine is always called directly, so that its API key is not exposed to a proxy.
    """
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_local_host(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    try:
        return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError, httpx.InvalidURL:
        # The message omits the proxy's URL, which may contain a password.
        detail = (
            "The proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY must be an http, https or socks5 URL. "
            f"Correct it, or add {url.host} to NO_PROXY."
        )
        raise Invalid("invalid-proxy", detail) from None


def _is_local_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
