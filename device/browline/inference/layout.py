"""The tensor contract between a model's graphs. The device needs no other description of an architecture."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from browline.samples import RATE_HZ, SensorName

Signal: TypeAlias = Literal["imu", "motion", "frames"]
Modality: TypeAlias = Literal["rgb", "acc", "gyro"]
Name: TypeAlias = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,39}\Z")]

MODALITIES: tuple[Modality, ...] = ("rgb", "acc", "gyro")
MOTION_RATE_HZ = RATE_HZ / 3  # every third frame
MAX_WINDOW_S = 60
SERIES_RATES_HZ = {"imu": RATE_HZ, "motion": MOTION_RATE_HZ}


class EncoderSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """An encoder, which computes one feature vector for each step of a signal.

    The graph called `name` maps `steps` to `features`. For `frames` it maps uint8 [n, size, size, 3] to [n, width].
    For a time series it is causal, and maps [batch, receptive_field - 1 + n, channels] to [batch, n, width].
    """

    name: Name = field(name="name")
    signal: Signal = field(name="signal")
    rate_hz: Annotated[float, Meta(ge=0.05, le=RATE_HZ)] = field(name="rate_hz")
    step_count: Annotated[int, Meta(ge=1, le=MAX_WINDOW_S * RATE_HZ)] = field(name="steps")
    """The number of steps in a window."""
    receptive_field: Annotated[int, Meta(ge=1, le=512)] = field(name="span", default=1)
    size: Annotated[int, Meta(ge=0, le=1024)] = field(name="size", default=0)
    """The side, in pixels, of the square that frames are resized to."""
    has_graph: bool = field(name="has_graph", default=True)
    """If False, the steps are used as features unchanged."""

    def __post_init__(self) -> None:
        if self.signal == "frames":
            if not (self.size and self.has_graph and self.receptive_field == 1):
                raise ValueError(f"frame encoder {self.name} requires size > 0, has_graph = true and span = 1")
        elif self.rate_hz != SERIES_RATES_HZ[self.signal]:
            raise ValueError(f"encoder {self.name} has rate_hz = {self.rate_hz}, not {SERIES_RATES_HZ[self.signal]}")

    @property
    def sensor(self) -> SensorName:
        return "imu" if self.signal == "imu" else "camera"

    @property
    def source(self) -> str:
        """The key of the input signal, which encoders with equal keys share."""
        return f"frames_{self.size}_{self.rate_hz:g}" if self.signal == "frames" else self.signal


class WindowSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A stateless graph that maps cached features to embeddings.

    For each encoder its inputs are `<name>` [batch, steps, width] and `<name>_mask` [batch, steps], oldest step first,
    with zeros for missing steps. It outputs each embedding as [batch, width], and runs only if all encoders have data.
    """

    name: Name = field(name="name")
    encoder_names: Annotated[tuple[Name, ...], Meta(min_length=1)] = field(name="encoders")
    embedding_names: Annotated[tuple[Name, ...], Meta(min_length=1)] = field(name="blocks")


class ModelLayout(Struct, frozen=True, forbid_unknown_fields=True):
    modalities: tuple[Modality, ...] = field(name="modalities")
    window_s: Annotated[float, Meta(ge=0.5, le=MAX_WINDOW_S)] = field(name="window_s")
    encoders: Annotated[tuple[EncoderSpec, ...], Meta(min_length=1, max_length=16)] = field(name="encoders")
    windows: Annotated[tuple[WindowSpec, ...], Meta(min_length=1, max_length=16)] = field(name="windows")

    def __post_init__(self) -> None:
        names = [encoder.name for encoder in self.encoders] + [window.name for window in self.windows]
        if len(set(names)) < len(names) or len(set(self.embedding_names)) < len(self.embedding_names):
            raise ValueError(f"duplicate name among the graphs {names} or the embeddings {self.embedding_names}")
        if {name for window in self.windows for name in window.encoder_names} != {
            encoder.name for encoder in self.encoders
        }:
            raise ValueError("the encoders that `windows` references differ from those that `encoders` defines")

    @property
    def graph_names(self) -> list[str]:
        return [encoder.name for encoder in self.encoders if encoder.has_graph] + [
            window.name for window in self.windows
        ]

    @property
    def embedding_names(self) -> list[str]:
        return [name for window in self.windows for name in window.embedding_names]

    @property
    def frame_embedding_names(self) -> list[str]:
        """The embeddings that are computed from the `frames` signal alone."""
        encoder_names = {encoder.name for encoder in self.encoders if encoder.signal == "frames"}
        return [
            name
            for window in self.windows
            if encoder_names.issuperset(window.encoder_names)
            for name in window.embedding_names
        ]

    @property
    def sensors(self) -> frozenset[SensorName]:
        return frozenset(encoder.sensor for encoder in self.encoders)

    def get_embedding_sensors(self, embedding_name: str) -> frozenset[SensorName]:
        window = next(window for window in self.windows if embedding_name in window.embedding_names)
        return frozenset(encoder.sensor for encoder in self.encoders if encoder.name in window.encoder_names)


MOTION_CHANNELS = (
    *("foreground_x", "foreground_y"),  # the mean flow relative to the background
    *("background_x", "background_y"),  # the median flow, caused by head rotation
    *("strain_xx", "strain_xy", "strain_yx", "strain_yy"),  # the spatial gradient of the foreground flow
    *("centroid_x", "centroid_y", "std_x", "std_y", "correlation_xy"),  # the spatial moments of the foreground
    "energy",  # the logarithm of the amount of foreground motion
)
