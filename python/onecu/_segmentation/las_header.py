"""The header and the variable-length records (VLRs) of a LAS file, kept as bytes.

laspy rebuilds these when it writes, which changes some and fails on text that is not ASCII. Here
only the sizes and offsets are ever touched. The positions are those of the LAS 1.4 specification.
"""

import struct
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from onecu._formats.las import COMPRESSED

VLR_HEAD = struct.Struct("<2x16sHH32s")
EVLR_HEAD = struct.Struct("<2x16sHQ32s")
LASZIP = (b"laszip encoded", 22204)
EXTRA_BYTES = (b"LASF_Spec", 4)
WAVEFORMS = (b"LASF_Spec", 65535)
DESCRIPTOR = np.dtype(
    {
        "names": ["type", "options", "name", "scale", "offset"],
        "formats": ["u1", "u1", "S32", "3<f8", "3<f8"],
        "offsets": [2, 3, 4, 112, 136],
        "itemsize": 192,
    }
)
EXTRA_TYPES = ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f4", "<f8")  # From type 1.
HAS_SCALE, HAS_OFFSET = 8, 16


@dataclass(frozen=True)
class Vlr:
    head: bytes
    data: bytes

    @staticmethod
    def of(key: tuple[bytes, int], data: bytes) -> "Vlr":
        return Vlr(VLR_HEAD.pack(*key, len(data), b""), data)

    @property
    def key(self) -> tuple[bytes, int]:
        user, number, *_ = VLR_HEAD.unpack(self.head)
        return user.partition(b"\0")[0], number


@dataclass(frozen=True)
class Evlr:
    """Where an extended record lies in its file. It may be too large for memory."""

    key: tuple[bytes, int]
    start: int
    size: int


@dataclass(frozen=True)
class ExtraField:
    name: str
    dtype: np.dtype
    position: int  # In a point's record.
    scaling: tuple[float, float] | None = None


@dataclass(frozen=True)
class LasHeader:
    head: bytes
    vlrs: list[Vlr]
    padding: bytes  # Between the last VLR and the points.
    evlrs: list[Evlr]
    point_size: int

    @staticmethod
    def read(file: IO[bytes]) -> "LasHeader":
        file.seek(94)
        size, points_start, count, _, point_size = struct.unpack("<HIIBH", file.read(13))
        file.seek(0)
        head, vlrs = file.read(size), []
        if len(head) < 227 or len(head) < {3: 235, 4: 375}.get(min(head[25], 4), 0):
            raise ValueError("its header is too short for its version")
        for _ in range(count):
            vlr_head = file.read(VLR_HEAD.size)
            vlrs.append(Vlr(vlr_head, file.read(VLR_HEAD.unpack(vlr_head)[2])))
        if file.tell() > points_start:
            raise ValueError("its records run into its points")
        padding = file.read(points_start - file.tell())
        return LasHeader(head, vlrs, padding, _read_evlrs(file, head), point_size)

    @property
    def points_start(self) -> int:
        return int(struct.unpack_from("<I", self.head, 96)[0])

    @property
    def point_format(self) -> int:
        return self.head[104] & 0x3F

    @property
    def is_compressed(self) -> bool:
        return bool(self.head[104] & COMPRESSED)

    @property
    def count(self) -> int:
        count = struct.unpack_from("<Q", self.head, 247)[0] if self.head[25] >= 4 else 0
        return int(count or struct.unpack_from("<I", self.head, 107)[0])

    @property
    def scaling(self) -> list[tuple[float, float]]:
        """The scale and the offset of x, y and z."""
        numbers = struct.unpack_from("<6d", self.head, 131)
        return list(zip(numbers[:3], numbers[3:], strict=True))

    def has_user(self, user: bytes) -> bool:
        return user in [vlr.key[0] for vlr in self.vlrs] + [evlr.key[0] for evlr in self.evlrs]

    def without_user(self, user: bytes) -> "LasHeader":
        vlrs = [vlr for vlr in self.vlrs if vlr.key[0] != user]
        return replace(self, vlrs=vlrs, evlrs=[e for e in self.evlrs if e.key[0] != user])

    def data_of(self, key: tuple[bytes, int]) -> bytes:
        return next((vlr.data for vlr in self.vlrs if vlr.key == key), b"")

    def with_vlr(self, key: tuple[bytes, int], data: bytes) -> "LasHeader":
        """Changes the data of that record, or adds the record."""
        vlrs = [
            Vlr(v.head[:20] + struct.pack("<H", len(data)) + v.head[22:], data)
            if v.key == key
            else v
            for v in self.vlrs
        ]
        is_new = all(vlr.key != key for vlr in vlrs)
        return replace(self, vlrs=vlrs + [Vlr.of(key, data)] * is_new)

    def extra_fields(self, standard_size: int) -> list[ExtraField]:
        """Every field after the standard ones. Each byte that has no type is a field too."""
        fields, position = [], standard_size
        for descriptor in self._descriptors(standard_size):
            kind, options = int(descriptor["type"]), int(descriptor["options"])
            name = descriptor["name"].partition(b"\0")[0].decode(errors="replace")
            dtype, length = _extra_type(kind, options)
            for i in range(length):
                scale = descriptor["scale"][i] if kind and options & HAS_SCALE else 1.0
                offset = descriptor["offset"][i] if kind and options & HAS_OFFSET else 0.0
                scaling = None if (scale, offset) == (1, 0) else (scale, offset)
                title = name if length == 1 else f"{name}_{i}"
                fields.append(ExtraField(title, dtype, position, scaling))
                position += dtype.itemsize
        return fields

    def with_float_field(self, name: str, standard_size: int) -> "LasHeader":
        """Adds a float32 to the end of each point."""
        data = self._descriptors(standard_size).tobytes() + _descriptor(name, 9, 0)
        return replace(self.with_vlr(EXTRA_BYTES, data), point_size=self.point_size + 4)

    def to_bytes(self, points_end: int = 0) -> bytes:
        """All that precedes the points, for a file whose extended records start at `points_end`."""
        head = bytearray(self.head)
        body = b"".join(vlr.head + vlr.data for vlr in self.vlrs) + self.padding
        point_format = self.point_format | COMPRESSED * bool(self.data_of(LASZIP))
        sizes = len(head) + len(body), len(self.vlrs), point_format, self.point_size
        struct.pack_into("<IIBH", head, 96, *sizes)
        if head[25] >= 4:
            struct.pack_into("<QI", head, 235, points_end * bool(self.evlrs), len(self.evlrs))
        for evlr in self.evlrs:
            if evlr.key == WAVEFORMS:
                struct.pack_into("<Q", head, 227, points_end)
            points_end += evlr.size
        return bytes(head) + body

    def _descriptors(self, standard_size: int) -> np.ndarray:
        """Those of the file, followed by some for the bytes that it does not describe."""
        rest = self.point_size - standard_size
        data = self.data_of(EXTRA_BYTES) if rest else b""
        for descriptor in np.frombuffer(data, DESCRIPTOR):
            dtype, length = _extra_type(int(descriptor["type"]), int(descriptor["options"]))
            rest -= dtype.itemsize * length
        if rest < 0:
            raise ValueError("its points are smaller than their fields")
        # Readers take bits 3 and 4 of a larger size for a scale and an offset.
        for first in range(0, rest, 7):
            data += _descriptor(f"bytes{first}", 0, min(7, rest - first))
        return np.frombuffer(data, DESCRIPTOR)


def _extra_type(kind: int, options: int) -> tuple[np.dtype, int]:
    """The type of a field's elements, and their number."""
    if kind > 30:
        raise ValueError(f"its extra bytes have the unknown type {kind}")
    if kind == 0:
        return np.dtype("u1"), options
    return np.dtype(EXTRA_TYPES[(kind - 1) % 10]), (kind - 1) // 10 + 1


def _descriptor(name: str, kind: int, options: int) -> bytes:
    return struct.pack("<2xBB32s156x", kind, options, name.encode())


def _read_evlrs(file: IO[bytes], head: bytes) -> list[Evlr]:
    start = count = 0
    if head[25] >= 4:
        start, count = struct.unpack_from("<QI", head, 235)
    elif head[25] == 3 and head[6] & 2:  # LAS 1.3 has one, if its waveforms are inside the file.
        start = struct.unpack_from("<Q", head, 227)[0]
        count = int(start > 0)
    evlrs, file_size = [], file.seek(0, 2)
    for _ in range(count):
        file.seek(min(start, file_size))
        user, number, size, _ = EVLR_HEAD.unpack(file.read(60).ljust(EVLR_HEAD.size))
        evlrs.append(Evlr((user.partition(b"\0")[0], number), start, EVLR_HEAD.size + size))
        if (start := start + evlrs[-1].size) > file_size:
            raise ValueError("it is cut short, within or before its extended records")
    return evlrs
