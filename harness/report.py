"""What beat.py prints."""

import numpy as np

from harness.compare import Verdict
from harness.dumps import Dumps


def print_rows(verdicts: dict[str, list[Verdict]]) -> None:
    width = max([24, *(len(layer) + 1 for layer in verdicts)])
    print(f"{'layer':<{width}}{'worst error':>12}{'relative L2':>13}")
    for layer, row in verdicts.items():
        cases, wrong = {v.case for v in row}, {v.case for v in row if v.fault}
        worst, relative = np.max([(verdict.worst, verdict.relative) for verdict in row], axis=0)
        status = f"WRONG in {len(wrong)} of {len(cases)}" if wrong else "ok"
        print(f"{layer:<{width}}{worst:>12.1e}{relative:>13.1e}  {status}")


def print_table(dumps: Dumps, verdicts: dict[str, list[Verdict]], title: str = "") -> None:
    """Each layer's largest errors over all cases, then the first layer that is wrong."""
    print(f"\n{title or dumps.folder}: {dumps.description}")
    print_rows(verdicts)
    faults = [
        f"{layer}, case {verdict.case}: {verdict.fault}"
        for layer, row in verdicts.items()
        for verdict in row
        if verdict.fault
    ]
    if faults:
        print(f"first wrong layer: {faults[0]}")
    for file in {file.name: file for file in dumps.misnamed}.values():
        print(f"misnamed dump: {file} matches no layer; the nearest is {dumps.misnamed[file]}")


def print_result(failed: int, total: int) -> None:
    if failed:
        print(f"\n[WA] {failed} of {total} tests failed.")
    else:
        print(f"\n[AC] All {total} tests passed successfully!")
