"""Fuses the cached features into the embeddings of one window at each tick."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from browline.decisions import SensorFault
from browline.inference.layout import WindowSpec
from browline.inference.networks import EmbeddingsByName, Networks
from browline.pipeline.align import Aligner, Tick
from browline.pipeline.encode import FeatureCache
from browline.pipeline.flow import make_thumbnail
from browline.pipeline.options import DEFAULT_OPTIONS, PipelineOptions
from browline.pipeline.sensor_faults import CameraMonitor, ImuMonitor, is_blank
from browline.pipeline.steps import Steps
from browline.samples import SECOND_NS, Reading, SensorName


class WindowEmbeddings(NamedTuple):
    t_ns: int
    """The end of the window, relative to the origin."""
    embeddings: EmbeddingsByName
    """Only the embeddings whose sensors delivered data without a fault. It is empty only if there are `faults`."""
    sensors: frozenset[SensorName]
    faults: Mapping[SensorName, SensorFault]
    is_lying_still: bool


class Embedder:
    """Computes embeddings from readings: at each tick once the first window is full, and at the end of the stream."""

    def __init__(
        self,
        networks: Networks,
        available_sensors: Collection[SensorName] = ("camera", "imu"),
        *,
        options: PipelineOptions = DEFAULT_OPTIONS,
        origin_ns: int | None = None,
    ) -> None:
        self.aligner = Aligner(networks.layout.encoders, available_sensors, options=options, origin_ns=origin_ns)
        self._networks = networks
        self._caches = {encoder.name: FeatureCache(networks, encoder) for encoder in networks.layout.encoders}
        self._cached_outputs: dict[str, tuple[int, EmbeddingsByName]] = {}
        self._checks_sensors = options.check_sensors
        self._imu_monitor, self._camera_monitor = ImuMonitor(networks.layout.modalities), CameraMonitor()
        self._window_ns = round(networks.layout.window_s * SECOND_NS)

    def push(self, reading: Reading) -> list[WindowEmbeddings]:
        return self._fuse_ticks(self.aligner.push(reading))

    def finish(self) -> list[WindowEmbeddings]:
        return self._fuse_ticks(self.aligner.finish())

    def embed_readings(self, readings: Iterable[Reading]) -> Iterator[WindowEmbeddings]:
        for reading in readings:
            yield from self.push(reading)
        yield from self.finish()

    def _fuse_ticks(self, ticks: Iterable[Tick]) -> list[WindowEmbeddings]:
        windows = []
        for tick in ticks:
            faults = self._detect_faults(tick) if self._checks_sensors else {}
            for cache in self._caches.values():
                steps = tick.steps[cache.encoder.source]
                if faults and cache.encoder.sensor in faults:
                    cache.clear()  # the window includes the readings between the fault's onset and its detection
                elif self._checks_sensors and cache.encoder.signal == "frames" and len(steps.valid):
                    cache.add(_mask_blank_frames(steps))
                else:
                    cache.add(steps)
            if tick.is_last or tick.t_ns - (self.aligner.started_ns or 0) >= self._window_ns:
                window = self._embed_window(tick, faults)
                if window.embeddings or faults:
                    windows.append(window)
        return windows

    def _detect_faults(self, tick: Tick) -> dict[SensorName, SensorFault]:
        faults: dict[SensorName, SensorFault] = {}
        if tick.latest_frame is not None:
            self._camera_monitor.add_thumbnail(make_thumbnail(tick.latest_frame.rgb), tick.t_ns)
        if "camera" in tick.sensors and self._camera_monitor.fault:
            faults["camera"] = self._camera_monitor.fault
        if "imu" not in tick.sensors:
            self._imu_monitor.reset()
        else:
            self._imu_monitor.add_steps(tick.steps["imu"])
            if self._imu_monitor.fault:
                faults["imu"] = self._imu_monitor.fault
        return faults

    def _embed_window(self, tick: Tick, faults: Mapping[SensorName, SensorFault]) -> WindowEmbeddings:
        embeddings: EmbeddingsByName = {}
        sensors: set[SensorName] = set()
        for window in self._networks.layout.windows:
            caches = {name: self._caches[name] for name in window.encoder_names}
            required_sensors = {cache.encoder.sensor for cache in caches.values()}
            if required_sensors <= tick.sensors and all(cache.has_evidence for cache in caches.values()):
                embeddings |= self._run_window_graph(window, caches)
                sensors |= required_sensors
        return WindowEmbeddings(tick.t_ns, embeddings, frozenset(sensors), faults, self._imu_monitor.is_lying_still)

    def _run_window_graph(self, window: WindowSpec, caches: dict[str, FeatureCache]) -> EmbeddingsByName:
        revision = sum(cache.revision for cache in caches.values())
        if window.name not in self._cached_outputs or self._cached_outputs[window.name][0] != revision:
            features = {name: cache.features for name, cache in caches.items()}
            batch = self._networks.fuse(window, features, {name: cache.valid for name, cache in caches.items()})
            self._cached_outputs[window.name] = revision, {name: rows[0] for name, rows in batch.items()}
        return self._cached_outputs[window.name][1]


def _mask_blank_frames(steps: Steps) -> Steps:
    """Mark blank frames as missing, so that a briefly covered lens does not stay in the window."""
    valid = [is_valid and not is_blank(make_thumbnail(image)) for image, is_valid in zip(*steps, strict=True)]
    return Steps(steps.values, np.array(valid, bool))
