"""beat.py on conv2d, maxpool2d and batchnorm2d, forward and backward."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workspace import assert_refused

from harness.images import Window
from harness.settings import read_settings
from reference.command import InputError
from reference.weights import write_weights


@pytest.mark.parametrize(
    "flags",
    [
        "conv2d --in-channels 3 --out-channels 48 --kernel-size 9 --stride 4 --padding 0",
        "conv2d --in-channels 3 --out-channels 65 --kernel-size 3 --stride 2 --padding 1",
        "conv2d --in-channels 1100 --out-channels 9 --kernel-size 1 --stride 3 2 --padding 0 2",
        "maxpool2d --no-ceil-mode",
        "maxpool2d --kernel-size 2 5 --stride 3 2 --padding 1 2",
        "batchnorm2d --in-channels 1",
    ],
)
def test_each_window_passes(beat, device, flags):
    assert "input.grad" in beat("--name", *flags.split(), "--device", device, "--data-num", 6)


def test_the_fused_convolution_passes_on_every_kernel(beat, backend):
    if backend.kernel == "mma":
        with pytest.raises(InputError, match="ended with status 1"):
            beat("--name", "conv2d", *backend.flags)
    else:
        output = beat("--name", "conv2d", *backend.flags)
        assert f"device {backend.device}, {backend.precision}" in output
        assert "bn_relu.output" in output


def test_fp16_can_be_checked_on_any_device(beat, device):
    flags = ["--path", "fused", "--precision", "fp16", "--device", device, "--data-num", 3]
    assert f"device {device}, fp16" in beat("--name", "conv2d", *flags)


def test_a_users_filters_need_no_bias_and_no_kernel_size(beat, tmp_path):
    filters = np.random.default_rng(0).normal(size=(4, 2, 1, 5)).astype(np.float32)
    write_weights(tmp_path / "w.h5", {"stem.weight": filters})
    output = beat("--name", "conv2d", "--param-path", tmp_path / "w.h5/stem")
    assert "weight.grad" in output and "bias.grad" not in output


@pytest.mark.parametrize(
    "flags", ["", "--kernel-size 1", "--in-channels 16 --out-channels 4 --kernel-size 3 2"]
)
def test_txt_filters_are_read_only_with_their_whole_shape(beat, tmp_path, flags):
    filters = np.random.default_rng(0).normal(size=(4, 16, 3, 3))  # 16 x 3 x 3 is 24 x 3 x 2 too.
    write_weights(tmp_path / "w", {"stem.weight": filters, "stem.bias": np.ones(4)})
    layer = ("--name", "conv2d", "--param-path", tmp_path / "w/stem", "--data-num", 1)
    with pytest.raises(InputError, match="stored without a shape, and its 576 values"):
        beat(*layer, *flags.split())
    output = beat(*layer, "--in-channels", 16, "--out-channels", 4, "--kernel-size", 3)
    assert "of shape [4, 16, 3, 3]" in output


def test_a_flipped_filter_gradient_is_named(beat, tmp_path):
    beat("--name", "conv2d", "--path", "layers")
    file = tmp_path / "cuout/layers/3/weight.grad.npy"
    np.save(file, np.load(file)[..., ::-1])
    output = beat("--name", "conv2d", "--path", "layers", "--mode", "beat", status=1)
    assert "first wrong layer: weight.grad, case 3" in output


def test_cases_made_for_another_window_are_refused(beat):
    beat("--name", "maxpool2d")
    with pytest.raises(InputError, match="use --mode regenerate"):
        beat("--name", "maxpool2d", "--stride", 1, "--mode", "test")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("conv2d --stride 0", "stride is one or two numbers from 1"),
        ("conv2d --kernel-size 1 2 3", "kernel_size is one or two numbers"),
        ("conv2d --in-channels 9999 --out-channels 9999", "at most 268435456 weights"),
        ("maxpool2d --padding 2", "at most half"),
        ("linear --stride 2", "--stride does not go with"),
    ],
)
def test_nonsense_windows_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        read_settings(argv=["--name", *flags.split()])


def test_dump_refuses_an_image_smaller_than_the_window(onecu, tmp_path):
    (tmp_path / "in/0").mkdir(parents=True)
    np.save(tmp_path / "in/0/input.npy", np.zeros((1, 1, 2, 9), np.float32))
    flags = ["--target", "layer", "--name", "maxpool2d", "--device", "cpu", "--kernel-size", 3]
    result = onecu("dump", *flags, "--input", tmp_path / "in", "--out", tmp_path / "out")
    assert_refused(result, "in/0", "3 x 3 does not fit in an image of 2 x 9")


@given(st.integers(1, 6), st.integers(1, 5), st.integers(0, 3), st.integers(0, 9), st.booleans())
def test_output_sizes_are_pytorchs(kernel, stride, padding, spare, ceil_mode):
    window = Window((kernel, 1), (stride, 1), (min(padding, kernel // 2), 0), ceil_mode)
    size = tuple(window.least_size() + spare)
    pooled = torch.nn.functional.max_pool2d(torch.zeros(1, *size), **vars(window))
    assert window.output_size(size) == pooled.shape[1:]
