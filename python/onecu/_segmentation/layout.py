"""What a segmenter must remember besides its weights: how points become inputs, and its classes."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from onecu._native import Error
from onecu._segmentation.points import MAX_CODE

SETTING, VERSION = "segment", 1
FRAMES = ("block", "room", "shape", "sensor")
MAX_CLOUD_POINTS = 1 << 18
FLOOR_SAMPLE, FLOOR_RANK = 256, 5
INPUT_LIMIT = 100  # A stray value is cut to this, so that it cannot overflow fp16.


@dataclass(frozen=True)
class Placement:
    """Where each of a batch's clouds lies. Each array is [clouds, n], or [n] for all."""

    centres: np.ndarray  # The x and y of its block, from its tile's origin.
    origin: np.ndarray  # Its tile's lowest x, y and z.
    extent: np.ndarray


@dataclass(frozen=True)
class Layout:
    """Channel i is (field i - subtract[i]) / divide[i], with x, y and z in one of these frames.

    block: from the block's centre, and from its floor, which is the 2nd percentile of its heights.
    room: from the block's centre and the tile's lowest point. Three more channels give the position
        as a share of the tile's extent. This is S3DIS in yanx27's code.
    shape: centred on the mean, and scaled into the unit ball.
    sensor: as they are in the file.
    """

    frame: str
    block: float | None  # The side of a block. The last two frames take the whole tile.
    points: int  # In each cloud that the model is given.
    fields: list[str]
    subtract: list[float]
    divide: list[float]
    codes: list[int]  # Of each output.
    class_names: list[str]
    label: str | None = None  # The labels' field, unless it has a usual title.
    # The codes of each category's parts, in the order of the model's categories.
    categories: dict[str, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.frame not in FRAMES:
            raise Error(f"frame must be one of {', '.join(FRAMES)}, not {self.frame!r}")
        if (self.block is None) != (self.frame in ("shape", "sensor")):
            raise Error(f"the frame {self.frame} {'takes no' if self.block else 'needs'} --block")
        check_sizes(self.block, self.points)
        if not 3 <= len(self.fields) == len(self.subtract) == len(self.divide):
            raise Error(f"subtract and divide need a number for each of {', '.join(self.fields)}")
        if not all(map(math.isfinite, self.subtract + self.divide)) or 0 in self.divide:
            raise Error("subtract and divide must be finite, and divide cannot be 0")
        if not all(isinstance(code, int) and 0 <= code <= MAX_CODE for code in self.codes):
            raise Error(f"class codes must be whole numbers from 0 to {MAX_CODE}")
        if len(set(self.codes)) != len(self.codes):
            raise Error("class codes must all differ")
        if len(self.class_names) != len(self.codes):
            codes = ", ".join(map(str, self.codes))
            raise Error(f"there are {len(self.class_names)} class names for the codes {codes}")

    @property
    def channels(self) -> int:
        return len(self.fields) + 3 * (self.frame == "room")

    def labels_of(self, codes: np.ndarray) -> np.ndarray:
        """The model's output for each code, or -1."""
        order = np.argsort(self.codes).astype(np.int32)
        known = np.array(self.codes, np.int32)[order]
        places = np.searchsorted(known[:-1], codes)
        return np.where(known[places] == codes, order[places], np.int32(-1))

    def category_of(self, codes: np.ndarray) -> int | None:
        """The first category that has all these parts."""
        found, parts = set(codes.tolist()), enumerate(self.categories.values())
        return next((category for category, own in parts if own and found <= set(own)), None)

    def inputs(
        self, rows: np.ndarray, placement: Placement, features: Sequence[int] | None = None
    ) -> np.ndarray:
        """float32 [clouds, points, channels], from shuffled rows of `row_type`.

        `features` picks those of the rows, if they have more than the layout takes.
        """
        position = [rows["x"], rows["y"], rows["z"]]
        in_tile = []
        if self.frame in ("room", "sensor"):
            in_tile = [position[i] + placement.centres[..., i, None] for i in (0, 1)] + position[2:]
        if self.frame == "block":
            sample = np.sort(rows["z"][:, :FLOOR_SAMPLE], axis=1)
            position[2] = rows["z"] - sample[:, FLOOR_RANK * sample.shape[1] // FLOOR_SAMPLE, None]
        elif self.frame == "shape":
            position = [axis - axis.mean(1, np.float64, keepdims=True) for axis in position]
            radius = np.sqrt(np.sum(np.square(position), axis=0).max(1, keepdims=True))
            position = [axis / np.where(radius > 0, radius, 1) for axis in position]
        elif self.frame == "sensor":
            position = [in_tile[i] + placement.origin[..., i, None] for i in range(3)]

        inputs = np.empty((*rows.shape, self.channels), np.float32)
        features = range(len(self.fields) - 3) if features is None else features
        channels = [*position, *(rows["features"][..., k] for k in features)]
        if self.frame == "room":
            extent = np.where(placement.extent > 0, placement.extent, 1)
            channels += [in_tile[i] / extent[..., i, None] for i in range(3)]
        for i, values in enumerate(channels):
            inputs[..., i] = values

        # NumPy is several times faster on a cloud as one long row than on its short ones.
        flat, repeats = inputs.reshape(len(rows), -1), rows.shape[1]
        shares = self.channels - len(self.fields)
        flat -= np.tile(np.array(self.subtract + [0] * shares, np.float32), repeats)
        flat /= np.tile(np.array(self.divide + [1] * shares, np.float32), repeats)
        if self.frame == "block":
            # A field that is not scaled, such as a colour up to 255, may rightly be larger.
            units = [self.block] * 3 + [None] * (len(self.fields) - 3)
            limits = [
                INPUT_LIMIT if by != 1 or by == unit else np.inf
                for by, unit in zip(self.divide, units, strict=True)
            ]
            limit = np.tile(np.array(limits, np.float32), repeats)
            flat.clip(-limit, limit, out=flat)
        np.copyto(flat, 0, where=np.isnan(flat))  # A missing feature counts as a typical one.
        return inputs

    def to_text(self) -> str:
        """One line of JSON, which a model's metadata keeps as the setting `segment`."""
        return json.dumps({"version": VERSION, **asdict(self)})

    @staticmethod
    def from_text(text: str, name: object) -> "Layout":
        try:
            entries = dict(json.loads(text))
            if (version := entries.pop("version", None)) != VERSION:
                raise ValueError(f"it has version {version}, and this onecu reads {VERSION}")
            return Layout(**entries)
        except (ValueError, TypeError) as error:
            raise Error(f"{name}: cannot read its setting {SETTING} ({error})") from error


def check_sizes(block: float | None, points: int | None) -> None:
    if block is not None and not 1e-9 < block < 1e9:
        raise Error(f"block must be a positive length, not {block}")
    if points is not None and not (isinstance(points, int) and 32 <= points <= MAX_CLOUD_POINTS):
        raise Error(f"points must be a whole number from 32 to {MAX_CLOUD_POINTS}, not {points}")
