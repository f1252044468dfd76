"""A program that decompresses a LAZ file on all cores, and prints the count of points as it goes.

It is a process of its own because lazrs panics or aborts on some damaged files. LASzip does not,
but it has only one thread. The arguments are those of `main`.
"""

import os
import sys

CHUNK_POINTS = 50_000  # Writers compress this many points at a time, and a core takes one chunk.


def main(source: int, destination: int, start: int, count: int, laszip_vlr: bytes) -> None:
    """`source` and `destination` are open descriptors, and the points begin at byte `start`."""
    import lazrs

    size = lazrs.LazVlr(laszip_vlr).item_size()
    step = 2 * CHUNK_POINTS * min(len(os.sched_getaffinity(0)), 32)
    with os.fdopen(source, "rb") as packed, os.fdopen(destination, "wb") as unpacked:
        packed.seek(start)
        is_chunked = laszip_vlr[0] != 1  # The first LAZ files were not.
        kind = lazrs.ParLasZipDecompressor if is_chunked else lazrs.LasZipDecompressor
        decompressor = kind(packed, laszip_vlr)
        records = memoryview(bytearray(min(step, count) * size))
        for first in range(0, count, step):
            part = records[: (count - first) * size]
            decompressor.decompress_many(part)
            try:
                unpacked.write(part)
                unpacked.flush()
            except OSError as error:
                print(-(error.errno or 1), flush=True)  # The fault is the disk's, not the file's.
                raise
            print(first + len(part) // size, flush=True)


if __name__ == "__main__":
    source, destination, start, count = map(int, sys.argv[1:5])
    main(source, destination, start, count, bytes.fromhex(sys.argv[5]))
