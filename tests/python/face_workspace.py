"""What the tests of onecu-face share: the program, small models and pictures."""

import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

from reference.seeta_file import Model, Net, chain, model_bytes
from reference.viplfacenet import pooling


class FaceWorkspace:
    """Runs onecu-face in a folder of its own."""

    def __init__(self, onecu_bin, folder):
        self.program, self.folder = onecu_bin.with_name("onecu-face"), folder
        if not self.program.exists():
            pytest.skip(f"there is no onecu-face beside {onecu_bin}; CMake builds it")
        torch.manual_seed(0)

    def run(self, *arguments):
        words = [str(word) for word in (self.program, *arguments)]
        return subprocess.run(words, capture_output=True, text=True, check=False, cwd=self.folder)

    def output(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def save_model(self, model):
        (self.folder / "model.bin").write_bytes(model_bytes(model))
        return model

    def save_picture(self, name, picture, **options):
        """`picture` is bytes [channels, height, width], in BGR order."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = picture.flip(0).permute(1, 2, 0).squeeze(2).numpy()
        Image.fromarray(pixels).save(self.folder / name, **options)
        return name

    def extract(self, *flags):
        self.output("extract", "--model", "model.bin", "--out", "out.npy", *flags)
        return torch.from_numpy(np.load(self.folder / "out.npy")).double()

    def try_extract(self, *flags):
        return self.run("extract", "--model", "model.bin", "--out", "out.npy", *flags)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def conv(filters, channels, height, width, stride=1):
    weight = torch.randn(filters, channels, height, width) / (channels * height * width) ** 0.5
    return Net("Conv", {"stride": stride}, [weight])


def dense(outputs, inputs):
    return Net("InnerProduct", {}, [torch.randn(outputs, inputs, 1, 1) / inputs**0.5])


def pad(amount):
    return Net("Pad", {"pad": amount})


def identity_model(*crop):
    """Its feature is the crop."""
    return Model(crop, int(np.prod(crop)), pad(0))


def small_model():
    return Model((3, 8, 8), 12, chain(conv(4, 3, 3, 3), pooling(2, 2), dense(12, 36)))


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())
