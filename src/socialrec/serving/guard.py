"""The checks of a request's headers, which run before its body is read."""

import hmac
import re

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from socialrec.serving.config import is_loopback
from socialrec.serving.errors import build_error_response
from socialrec.serving.schemas import MAX_BODY_BYTES

PUBLIC_PATH = "/health"
HOST_PATTERN = re.compile(rb"(?:\[([0-9a-f:]+)\]|([\w.-]+))(?::\d+)?")


class RequestGuard:
    """With a token, it requires the token. Without one, it admits only programs on this machine.

    A web page can make a browser send requests to loopback. Those carry the page's `Origin` or,
    after DNS rebinding, its `Host`.
    """

    def __init__(self, app: ASGIApp, token: bytes | None) -> None:
        self._app, self._token = app, token
        self._accepted_host: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = None
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if self._token is None:
                rejection = self._check_origin(headers)
            elif scope["path"] != PUBLIC_PATH:
                rejection = _check_token(headers, self._token)
            if rejection is None and scope["method"] == "POST":
                rejection = _check_body_headers(headers)
        await (rejection or self._app)(scope, receive, send)

    def _check_origin(self, headers: dict[bytes, bytes]) -> Response | None:
        host = headers.get(b"host", b"").lower()
        if host != self._accepted_host:
            match = HOST_PATTERN.fullmatch(host)
            if not (match and is_loopback((match[1] or match[2]).decode())):
                message = "without a token, the host must be localhost or a loopback address"
                return build_error_response(403, ["header", "host"], message)
            self._accepted_host = host
        if b"origin" in headers and headers[b"origin"] != b"http://" + host:
            message = "without a token, requests from other origins are refused"
            return build_error_response(403, ["header", "origin"], message)
        return None


def _check_token(headers: dict[bytes, bytes], token: bytes) -> Response | None:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer" and hmac.compare_digest(credentials.strip(), token):
        return None
    message, challenge = "a valid bearer token is required", {"WWW-Authenticate": "Bearer"}
    return build_error_response(401, ["header", "authorization"], message, challenge)


def _check_body_headers(headers: dict[bytes, bytes]) -> Response | None:
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        message = f"the body must have at most {MAX_BODY_BYTES:,} bytes"
        return build_error_response(413, ["body"], message)
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        message = "the content type must be application/json"
        return build_error_response(415, ["header", "content-type"], message)
    return None
