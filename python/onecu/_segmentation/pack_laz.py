"""Compresses the points of a LAZ file."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from onecu._segmentation.las_header import LASZIP, LasHeader
from onecu._segmentation.unpack_laz import CHUNK_POINTS

WAVEFORM_FORMATS = (4, 5, 9, 10)


class _Destination:
    """Keeps the cause of a failure to write, which lazrs replaces with an error of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.failure: BaseException | None = None

    def __getattr__(self, name: str) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            try:
                return getattr(self.file, name)(*arguments)
            except BaseException as error:
                self.failure = error
                raise

        return call


def _with_lazrs(file: IO[bytes], header: LasHeader, pieces: Iterable[memoryview]) -> LasHeader:
    import laspy
    import lazrs

    extra = header.point_size - laspy.PointFormat(header.point_format).size
    coding = lazrs.LazVlr.new_for_compression(header.point_format, extra)
    header = header.with_vlr(LASZIP, bytes(coding.record_data()))
    file.write(header.to_bytes())
    destination, waiting = _Destination(file), bytearray()
    enough = 2 * CHUNK_POINTS * header.point_size * min(len(os.sched_getaffinity(0)), 32)
    try:
        compressor = lazrs.ParLasZipCompressor(destination, coding)
        for piece in pieces:
            waiting += piece
            if len(waiting) >= enough:
                compressor.compress_many(waiting)
                waiting = bytearray()
        compressor.compress_many(waiting)
        compressor.done()
    except lazrs.LazrsError as error:
        raise destination.failure or error from None
    return header


def _with_laszip(file: IO[bytes], header: LasHeader, pieces: Iterable[memoryview]) -> LasHeader:
    """LASzip writes a header of its own. Padding there leaves room for the real one's records."""
    import laszip

    bare = replace(
        header, vlrs=[], evlrs=[], padding=bytes(len(header.to_bytes()) - len(header.head))
    )
    zipper = laszip.LasZipper(file, bare.to_bytes())
    for piece in pieces:
        zipper.compress(np.frombuffer(piece, np.uint8))
    zipper.done()
    return header.with_vlr(LASZIP, LasHeader.read(file).data_of(LASZIP))


def pack_laz(file: IO[bytes], header: LasHeader, pieces: Iterable[memoryview]) -> LasHeader:
    """Writes the points, and returns the header that must then be written before them.

    lazrs uses every core, but gets wave packets wrong: LASzip refuses its formats 4 and 5, and its
    formats 9 and 10 come back changed if the scanner has several channels.
    """
    pack = _with_laszip if header.point_format in WAVEFORM_FORMATS else _with_lazrs
    return pack(file, header, pieces)
