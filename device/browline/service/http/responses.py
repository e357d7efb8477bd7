"""JSON responses and query parsing for the HTTP routes."""

import math
from typing import Any

import msgspec
from aiohttp import web

from browline.errors import InputError


def make_json_response(payload: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(payload), status=status, content_type="application/json")


def get_query_number(request: web.Request, name: str, default: float) -> float:
    try:
        if math.isnan(number := float(request.query.get(name, default))):
            raise ValueError
    except ValueError:
        raise InputError(f"{name} must be a number.") from None
    return number
