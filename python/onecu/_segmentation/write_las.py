"""Writes labelled points as LAS or LAZ. From a LAS or LAZ tile, only the classes change."""

import io
import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from onecu._errors import note
from onecu._formats.scan import COLOURS, XYZ
from onecu._native import Error
from onecu._segmentation.labelled import CONFIDENCE, Labelled
from onecu._segmentation.las_header import LASZIP, ExtraField, LasHeader
from onecu._segmentation.las_tile import LasTile, field_of
from onecu._segmentation.layout import Layout
from onecu._segmentation.pack_laz import pack_laz
from onecu._segmentation.points import Points
from onecu._segmentation.tile import Piece

Encoder = Callable[[Piece], np.ndarray]
COPY_BYTES = 1 << 24


def _label_title(points: Points) -> str:
    return "classification" if points.label is None else points.tile.titles[points.label]


def _extra_field(tile: LasTile, name: str) -> ExtraField | None:
    return next((field for field in tile.extra_fields if field.name == name), None)


def check_las(points: Points, layout: Layout, with_confidence: bool, out: Path) -> None:
    """Refuses what the file cannot hold, before any work is done."""
    tile, code = points.tile, max(layout.codes)
    others = "choose other codes with --codes, or write .ply, .npy or .npz"
    if not isinstance(tile, LasTile):
        if code > 255:
            raise Error(f"{out}: LAS has codes up to 255, and the model has {code}; {others}")
        return
    title = _label_title(points)
    if field := _extra_field(tile, title):
        if field.scaling or np.array(code).astype(field.dtype) != code:
            raise Error(f"{tile.name}: its field {title} cannot hold the code {code}; {others}")
    elif code > (highest := tile.point_format.dimension_by_name(title).max):
        remedy = f"convert it to LAS 1.4 with point format 6 or above, {others}"
        raise Error(
            f"{tile.name}: {title} ends at {highest} in point format {tile.header.point_format}, "
            f"and the model has the code {code}; {remedy if code <= 255 else others}"
        )
    field = _extra_field(tile, CONFIDENCE)
    if with_confidence and field and (field.dtype.kind != "f" or field.scaling):
        raise Error(f"{tile.name}: has a field {CONFIDENCE} that is no float; omit --confidence")


def _from_las(labelled: Labelled, tile: LasTile) -> tuple[LasHeader, Encoder]:
    import laspy

    header, standard = tile.header.without_user(LASZIP[0]), tile.point_format
    if header.has_user(b"copc"):
        header = header.without_user(b"copc")
        note(f"{tile.name}: left out its COPC index, whose offsets would be wrong in the output")
    title = _label_title(labelled.points)
    label, confidence = _extra_field(tile, title), _extra_field(tile, CONFIDENCE)
    if labelled.with_confidence and not confidence:
        confidence = ExtraField(CONFIDENCE, np.dtype("<f4"), header.point_size)
        header = header.with_float_field(CONFIDENCE, standard.size)

    def encode(piece: Piece) -> np.ndarray:
        records, results = tile.records.read(*piece), labelled.results.read(*piece)
        if header.point_size > records.itemsize:
            narrow, records = records, np.empty(len(records), (np.void, header.point_size))
            field_of(records, narrow.dtype, 0)[:] = narrow
        if label:
            field_of(records, label.dtype, label.position)[:] = results["label"]
        else:
            view = laspy.PackedPointRecord(field_of(records, standard.dtype(), 0), standard)
            view[title] = results["label"].astype(labelled.code_type)
        if labelled.with_confidence and confidence:
            field_of(records, confidence.dtype, confidence.position)[:] = results[CONFIDENCE]
        return records

    return header, encode


def _from_other(labelled: Labelled) -> tuple[LasHeader, Encoder]:
    """LAS 1.4. A column that no standard field can hold exactly becomes extra bytes."""
    import laspy

    points, tile = labelled.points, labelled.points.tile
    if points.survey.count < tile.count:
        raise Error(f"{tile.name}: has NaN coordinates, which LAS cannot hold; write .ply or .npz")
    first = labelled.fields(Piece(0, 1))
    header = laspy.LasHeader(version="1.4", point_format=7 if set(COLOURS) <= set(first) else 6)
    names = [*header.point_format.dimension_names, *header.point_format.dtype().names]
    standard = {d.name: d for d in list(header.point_format.dimensions)[3:] if d.name in first}
    standard.pop("classification", None)
    for fields in map(labelled.fields, tile.pieces() if standard else ()):
        for name, kind in list(standard.items()):
            values = fields[name].astype(np.float64)
            if name != "gps_time" and np.any(values != values.round().clip(kind.min, kind.max)):
                del standard[name]
    targets = {name: name for name in standard} | {"label": "classification"}
    for name in (name for name in first if name not in (*XYZ, *targets)):
        targets[name] = f"{name}2" if name in names else name.encode()[:31].decode(errors="ignore")
        if list(targets.values()).count(targets[name]) > 1:
            raise Error(
                f"{tile.name}: two of its fields would be named {targets[name]} in LAS; rename "
                "one, or write .ply or .npz"
            )
        dtype = first[name].dtype.newbyteorder("<")
        dtype = np.dtype("<f4") if dtype == np.float16 else dtype
        header.add_extra_dim(laspy.ExtraBytesParams(targets[name], dtype))

    # The finest power of ten at which the tile fits into 31 bits.
    scale = 10.0 ** math.ceil(math.log10(max(points.extent.max() + 1, 1) / 2e9))
    header.scales, header.offsets = np.full(3, scale), np.floor(points.origin)
    header.mins, header.maxs = points.origin, points.origin + points.extent
    header.point_count = header.number_of_points_by_return[0] = tile.count
    header.global_encoding.wkt, header.generating_software = True, "onecu"
    header.write_to(stream := io.BytesIO())

    def encode(piece: Piece) -> np.ndarray:
        fields = labelled.fields(piece)
        records = laspy.PackedPointRecord.zeros(piece.stop - piece.start, header.point_format)
        records["return_number"] = records["number_of_returns"] = np.ones(len(records), np.uint8)
        for name, offset in zip(XYZ, header.offsets, strict=True):
            records[name.upper()] = np.rint((fields[name].astype(np.float64) - offset) / scale)
        for name, target in targets.items():
            records[target] = fields[name].astype(np.asarray(records[target]).dtype)
        return np.asarray(records.array)

    return LasHeader.read(stream), encode


def write_las(labelled: Labelled, path: Path) -> None:
    tile = labelled.points.tile
    header, encode = (
        _from_las(labelled, tile) if isinstance(tile, LasTile) else _from_other(labelled)
    )
    with path.open("w+b") as file:
        if path.suffix.lower() == ".laz":
            header = pack_laz(file, header, labelled.encoded(encode))
        else:
            file.write(header.to_bytes())
            file.writelines(labelled.encoded(encode))
        points_end = file.seek(0, io.SEEK_END)
        if isinstance(tile, LasTile):
            for evlr in header.evlrs:
                for start in range(evlr.start, end := evlr.start + evlr.size, COPY_BYTES):
                    file.write(os.pread(tile.file.fileno(), min(COPY_BYTES, end - start), start))
        file.seek(0)
        file.write(header.to_bytes(points_end))
