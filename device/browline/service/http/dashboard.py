"""The dashboard's views. All work runs inside a request, so an unused dashboard uses no CPU time."""

import asyncio
import math
import time
from datetime import date
from pathlib import Path

import cv2
import numpy as np
from aiohttp import web

from browline.diary import formatting
from browline.errors import InputError
from browline.recordings.video import encode_jpeg
from browline.samples import SECOND_NS, Frame, ImuBatch
from browline.service.endpoint import read_token
from browline.service.http.responses import get_query_number, make_json_response
from browline.service.service import Service

STATIC_DIRECTORY = Path(__file__).with_name("static")
FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    **{f"/{path.name}": (path.name, "text/javascript") for path in STATIC_DIRECTORY.glob("*.js")},
}
PLOT_DURATION_S = 8
PLOT_POINT_COUNT = 400
PREVIEW_WIDTH = 480
JPEG_QUALITY = 70


class DashboardViews:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cached_jpeg: tuple[int, asyncio.Future[bytes]] | None = None

    def list_routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self.get_static_file) for path in FILES),
            web.get("/api/camera.jpg", self.get_camera_image),
            web.get("/api/imu", self.get_imu_samples),
            web.get("/api/diary", self.get_diary),
            web.get("/api/diary.csv", self.get_diary),
            web.get("/api/undo", self.get_undo_target),
            web.get("/api/diary/entries", self.get_diary_entries),
        ]

    async def get_static_file(self, request: web.Request) -> web.Response:
        name, content_type = FILES[request.path]
        text = (
            (STATIC_DIRECTORY / name)
            .read_text("utf-8")
            .replace("{{token}}", read_token(self._service.state_directory) or "")
        )
        return web.Response(text=text, content_type=content_type)

    async def get_camera_image(self, _: web.Request) -> web.Response:
        """Return the latest frame as JPEG. Concurrent requests share one encoding, and nothing is written to disk."""
        frame, health = self._service.subscriptions.frame, self._service.feed.get_health().get("camera")
        if frame is None or (health and health.state != "running"):
            return web.Response(status=204)
        if self._cached_jpeg is None or self._cached_jpeg[0] != frame.t_ns:
            self._cached_jpeg = frame.t_ns, asyncio.ensure_future(asyncio.to_thread(_encode_preview, frame))
        return web.Response(body=await asyncio.shield(self._cached_jpeg[1]), content_type="image/jpeg")

    async def get_imu_samples(self, request: web.Request) -> web.Response:
        """Return rows of [time in seconds, ax, ay, az, gx, gy, gz], unfiltered, with a time later than `after`."""
        rows = np.zeros((0, 7))
        if batches := self._service.subscriptions.recent_batches.copy():
            samples = ImuBatch.concatenate(list(batches))
            rows = np.column_stack([samples.t_ns / SECOND_NS, samples.values]).round(3)
            rows = rows[rows[:, 0] > rows[-1, 0] - PLOT_DURATION_S]
            rows = rows[:: -max(round(len(rows) / PLOT_POINT_COUNT), 1)][::-1]
        return make_json_response(rows[rows[:, 0] > get_query_number(request, "after", -math.inf)].tolist())

    async def get_diary(self, request: web.Request) -> web.Response:
        try:
            day = date.fromisoformat(request.query.get("day", date.today().isoformat()))
        except ValueError:
            raise InputError(f"day must be an ISO date, such as {date.today()}.") from None
        entries = await asyncio.to_thread(self._service.diary.get_entries, *formatting.get_day_bounds(day))
        if request.path.endswith(".csv"):
            headers = {"Content-Disposition": f'attachment; filename="diary-{day}.csv"'}
            return web.Response(body=formatting.format_csv(entries), content_type="text/csv", headers=headers)
        return make_json_response(formatting.format_json(day, entries) | {"now": time.time()})

    async def get_undo_target(self, _: web.Request) -> web.Response:
        target = await asyncio.to_thread(self._service.model_manager.class_manager.get_undo_target)
        if target is None:
            return make_json_response({"undo": None})
        payload = {"description": target.description, "removed_labels": target.removed_labels}
        return make_json_response({"undo": payload | {"revision": str(target.revision)}})

    async def get_diary_entries(self, request: web.Request) -> web.Response:
        """Return Unix times, so that the client can apply its own time zone."""
        start, end = get_query_number(request, "start", -math.inf), get_query_number(request, "end", math.inf)
        return make_json_response({"entries": await asyncio.to_thread(self._service.diary.get_entries, start, end)})


def _encode_preview(frame: Frame) -> bytes:
    height, width, _ = frame.rgb.shape
    preview = cv2.resize(frame.rgb, (PREVIEW_WIDTH, max(round(PREVIEW_WIDTH * height / width), 1)))
    return encode_jpeg(np.asarray(preview, np.uint8), JPEG_QUALITY)
