"""Check the GPU kernels that only large clouds reach: the pruned ones, and the dense wgmma one.

The usual cases are too small for them. This check keeps no files.
"""

import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.cases import Case, large_case
from harness.compare import compare, failed_cases
from harness.dumps import Dumps, is_fused_tensor, open_dumps
from harness.expected import write_expected
from harness.onecu_dump import run_onecu
from harness.report import print_table
from harness.settings import Settings
from harness.subject import Subject


def check_large_clouds(
    settings: Settings, subject: Subject, cases: list[Case], layers: list[str], *, prunes: bool
) -> set[str]:
    """The names of the cases that fail. The one new case follows from the first of `cases`.

    The dense kernels are compared with PyTorch. The pruned ones must give the dense ones' very
    bits, because a maximum that they wrongly skipped may be off by less than fp16's rounding.
    """
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        large = [large_case(scratch / "large", subject, zlib.crc32(cases[0].input.tobytes()))]
        title = f"clouds of {', '.join(map(str, np.diff(large[0].offsets)))} points"

        def dumped(path: str) -> Dumps:
            run_onecu(settings, subject, large, path, scratch / path)
            dumps = open_dumps(scratch / path, subject, large, layers, path, settings)
            return replace(dumps, layers=list(filter(is_fused_tensor, dumps.layers)))

        dense = dumped("fused")
        write_expected(scratch / "pyout", subject, large, keep=is_fused_tensor)
        verdicts = compare(subject.target, dense, scratch / "pyout", large)
        print_table(dense, verdicts, f"{title}, against PyTorch")
        failed = failed_cases(dense, verdicts)
        if prunes:
            pruned = dumped("pruned")
            verdicts = compare(subject.target, pruned, dense.folder, large, exact=True)
            print_table(pruned, verdicts, f"{title}, bit for bit against the dense kernels")
            failed |= failed_cases(pruned, verdicts)
    return failed
