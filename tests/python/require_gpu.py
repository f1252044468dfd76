"""With ONECU_REQUIRE_GPU, which `test.sh --gpu` sets, a skip for want of a GPU is a failure."""

import os
import re

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if os.environ.get("ONECU_REQUIRE_GPU") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if re.search(r"GPU|CUDA|nvcc", reason):
            report.outcome, report.longrepr = "failed", f"{reason}, and ONECU_REQUIRE_GPU is set"
