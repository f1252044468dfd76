"""The spiking LeNet of docs/extending.md, checked as that page checks it."""

import pytest
from conftest import runner_beside

from harness.check import check
from harness.settings import read_settings


@pytest.mark.parametrize("path", ["layers", "fused"])
@pytest.mark.parametrize("weights", ["random", "trained"])
def test_every_dump_matches_float64(
    root, onecu_bin, request, tmp_path, capsys, device, path, weights
):
    words = ["--module", f"{root}/reference/spiking.py:SpikingLeNet", "--input-shape", 3, 1, 28, 28]
    words += ["--dumps", tmp_path / "mine", "--data-dir", tmp_path, "--data-num", 2]
    if weights == "trained":
        words += ["--param-path", request.getfixturevalue("shared") / "data/spiking"]
    settings = read_settings(argv=[str(word) for word in words])
    assert check(settings) == 1
    flags = ["--input", tmp_path / "module", "--out", tmp_path / "mine", "--device", device]
    result = runner_beside(onecu_bin, "onecu-spiking")("dump", *flags, "--path", path)
    assert result.returncode == 0, result.stderr
    status, report = check(settings), capsys.readouterr().out
    assert status == 0, report
    # The kernel never stores the convolutions' results, or the spikes before the pools.
    assert f"{8 if (device, path) == ('cuda', 'fused') else 12} of 12 layers" in report
    assert "always zero" not in report
