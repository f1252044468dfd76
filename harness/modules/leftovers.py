"""Finds the dumps that an earlier run of the user's program left behind.

The inputs stay the same from one check to the next. So when a program crashes halfway, or no longer
writes a layer, its old dumps are still right, and only their times show that they are old.
"""

import json
from pathlib import Path

from onecu_files.atomic import replacing
from reference.command import reading


class LastCheck:
    """`record` is a file that holds, for each folder, the time of the newest dump then checked."""

    def __init__(self, record: Path, dumps: Path, files: list[Path]) -> None:
        self.record, self.key = record, str(dumps.resolve())
        self.times = {file: file.stat().st_mtime_ns for file in files}
        self.newest: dict[str, int] = {}
        if record.exists():
            with reading(record, "JSON"):
                self.newest = dict(json.loads(record.read_bytes()))
        old = {file for file, time in self.times.items() if time <= self.newest.get(self.key, -1)}
        self.saw_every_dump = bool(old) and len(old) == len(files)
        self.leftovers = set() if self.saw_every_dump else old

    def remember(self) -> None:
        newest = self.newest | {self.key: max(self.times.values(), default=-1)}
        with replacing(self.record) as record:
            record.write_text(json.dumps(newest))
