"""Authorises requests: each needs the token, and cross-origin requests are rejected."""

import hmac
import ipaddress
import socket
from pathlib import Path

from aiohttp import web

from browline.service.endpoint import read_token

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def authorise_request(request: web.Request, state_directory: Path) -> None:
    if not _has_allowed_host(request):
        raise web.HTTPForbidden(reason="Use the address that `browline service link` prints.")
    if _is_cross_origin(request):
        raise web.HTTPForbidden(reason="Cross-origin requests are rejected.")
    if not has_token(request, state_directory):
        reason = "The token is missing or wrong. Open the link that `browline service link` prints."
        raise web.HTTPUnauthorized(reason=reason, headers={"WWW-Authenticate": "Bearer"})


def has_token(request: web.Request, state_directory: Path) -> bool:
    """Check the query or the bearer token. No cookie is used, since a browser would also send it to other ports."""
    provided_token = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
    token = read_token(state_directory)  # not cached, so that a new token revokes the old one immediately
    return token is not None and provided_token.isascii() and hmac.compare_digest(provided_token, token)


def is_local(request: web.Request) -> bool:
    """Return whether `request` arrived over the Unix socket, which only the state directory's owner can open."""
    return bool(request.transport and request.transport.get_extra_info("socket").family == socket.AF_UNIX)


def _has_allowed_host(request: web.Request) -> bool:
    """Reject other domain names: with DNS rebinding, a foreign domain would pass the same-origin check."""
    try:
        host = (request.url.host or "").lower()
        hostname = socket.gethostname().lower()
        return host in ("localhost", hostname, f"{hostname}.local") or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _is_cross_origin(request: web.Request) -> bool:
    headers, service_origin = request.headers, f"{request.scheme}://{request.host}"
    is_navigation = request.method == "GET" and request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    is_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    return headers.get("Origin", service_origin) != service_origin or (is_cross_site and not is_navigation)
