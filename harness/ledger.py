"""Replace beat.py's earlier output without touching any other file.

Each output folder has a ledger of the files made there, with their checksums. A file that is
not in it, or that has changed since, is the user's.
"""

import json
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onecu_files.atomic import replacing
from reference.command import InputError, reading

LEDGER = ".made-by-beat.json"


@contextmanager
def renewing(folder: Path, *, keep_if_same: bool = False) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace those made last time. With
    `keep_if_same`, a set of files that has not changed keeps its old times."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        yield scratch
        old, new = _unchanged_files(folder), _checksums(scratch)
        if keep_if_same and old == new:
            return
        for file in new.keys() - old.keys():
            if (folder / file).exists() and _checksum(folder / file) != new[file]:
                raise InputError(
                    f"{folder / file}: beat.py did not write this and will not replace it; "
                    "move it, or choose another --data-dir"
                )
        for file in old:
            (folder / file).unlink()
        for parent in {(folder / file).parent for file in old}:
            with suppress(OSError):  # It holds something else too.
                parent.rmdir()
        with replacing(folder / LEDGER) as ledger:
            ledger.write_text(json.dumps(new))
        for file in new:
            (folder / file).parent.mkdir(exist_ok=True)
            (scratch / file).replace(folder / file)


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def _checksums(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): _checksum(file) for file in files}


def _unchanged_files(folder: Path) -> dict[str, int]:
    if not (folder / LEDGER).exists():
        return {}
    with reading(folder / LEDGER, "JSON"):
        return {
            file: checksum
            for file, checksum in json.loads((folder / LEDGER).read_bytes()).items()
            if (folder / file).is_file() and _checksum(folder / file) == checksum
        }
