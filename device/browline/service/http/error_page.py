"""The HTML form of an HTTP error. It is self-contained, because every other file needs a valid token."""

import base64
import hashlib
import html

from aiohttp import web

STYLE = "body { max-width: 30rem; margin: 3rem auto; padding: 0 1rem; font: 16px/1.5 system-ui, sans-serif; }"
STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = f"default-src 'none'; style-src 'sha256-{STYLE_HASH}'; frame-ancestors 'none'"
TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="dark light">
<title>Browline</title>
<style>{style}</style>
<h1>{heading}</h1>
<p>{reason}</p>
</html>
"""


def render_error_page(error: web.HTTPError) -> web.Response:
    heading = "This link has expired or is incomplete" if error.status == 401 else "This page cannot be shown"
    return web.Response(
        text=TEMPLATE.format(style=STYLE, heading=heading, reason=html.escape(error.reason)),
        status=error.status,
        content_type="text/html",
        headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY},
    )
