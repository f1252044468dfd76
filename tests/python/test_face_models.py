"""onecu-face runs any SeetaFace graph as the float64 twin does, and refuses a bad file."""

import random
import struct

import pytest
import torch
from face_workspace import FaceWorkspace, conv, dense, noise, pad, relative_error, small_model
from workspace import assert_refused

from reference.face import features, run_net
from reference.seeta_file import Model, Net, chain, container, integers, model_bytes, text
from reference.viplfacenet import adder, pooling, random_crops, random_viplfacenet

CROP = (3, 14, 17)
PUBLISHED_BYTES = 115_947_430  # Of seeta_fr_v1.0.bin.
TOLERANCES = {"fp32": 2e-5, "fp16": 3e-3}


@pytest.fixture
def face(onecu_bin, tmp_path):
    return FaceWorkspace(onecu_bin, tmp_path)


def norm(channels, count=2.0):
    blobs = [torch.randn(1, channels, 1, 1), torch.rand(1, channels, 1, 1) + 0.5]
    return Net("Bn", {"epsilon": 1e-7}, [*blobs, torch.full((1, 1, 1, 1), count)])


def bias(channels):
    return Net("BiasAdder", {"unused": "text"}, [torch.randn(1, channels, 1, 1)])


def scale(factor):
    return Net("Eltwise", {"eltwise_op": "SCALE", "scale": factor})


def clamp(lower, upper):
    return Net("Eltwise", {"eltwise_op": "CLOSE", "lower": lower, "upper": upper})


def transformer(sampling, zoom=1.0, **params):
    """A branch works out each picture's own transform."""
    start = torch.tensor([0.9 * zoom, -0.2, 1.3, 0.2, 0.9 * zoom, -0.7]).reshape(1, 6, 1, 1)
    branch = chain(dense(6, 3 * 14 * 17), scale(1e-5), adder(start))
    params |= {"type": sampling, "new_height": 9, "new_width": 19}
    return container([branch, Net("SpatialTransform", params)], [(-1, 0), (-1, 0), (0, 0), (1, 0)])


def crossed_ports():
    """One value has two readers, and the inner container swaps its inputs."""
    warp = Net("SpatialTransform", {"type": "linear", "new_height": 3, "new_width": 3})
    start = torch.tensor([1, 0, 0.5, 0, 1, 0.5]).reshape(1, 6, 1, 1)
    links = [(-1, 1), (-1, 0), (0, 0), (1, 0)]
    inner = container([bias(2), chain(dense(6, 2 * 12 * 15), scale(1e-5), adder(start))], links, 2)
    links = [(-1, 0), (0, 0), (0, 0), (1, 0), (1, 1), (2, 0), (0, 0)]
    return container([conv(2, 3, 3, 3), inner, warp], links)


GRAPHS = {
    "one layer": lambda: conv(5, 3, 2, 5, stride=3),
    "intake": lambda: chain(
        adder(-torch.rand(1, *CROP) * 255), pad(-2), pad(2), conv(9, 3, 3, 3, 2)
    ),
    "block": lambda: chain(pad(1), conv(9, 3, 3, 3), bias(9), norm(9), scale(-2.0), pooling(1, 1)),
    "stacked": lambda: chain(
        chain(conv(17, 3, 3, 3), chain(pooling(3, 2))),
        pad(1),
        conv(4, 17, 2, 2),
        dense(7, 4 * 7 * 8),
    ),
    "between convs": lambda: chain(
        conv(8, 3, 1, 1), pooling(1, 1), bias(8), pad(-1), conv(3, 8, 1, 1), clamp(-9.0, 30.0)
    ),
    "negative count": lambda: norm(3, -1.0),
    "zero count": lambda: norm(3, 0.0),
    "rows and columns": lambda: chain(
        conv(2, 3, 1, 1), adder(torch.randn(1, 1, 14, 1) * 50), adder(torch.randn(1, 2, 1, 17) * 50)
    ),
    "window outside": lambda: chain(conv(2, 3, 1, 1), pooling(1, 3)),
    "window too large": lambda: chain(conv(2, 3, 1, 1), pooling(15, 2)),
    "linear": lambda: transformer("linear", is_mat_data=1),
    "bicubic": lambda: transformer("bicubic"),
    "bicubic, shrinking": lambda: transformer("bicubic", zoom=2.1),
    "crossed ports": crossed_ports,
}


def assert_like_twin(face, net, *flags, tolerance):
    crops = noise(3, *CROP)
    expected = run_net(net, [crops.double()])[0].flatten(1)
    face.save_model(Model(CROP, expected.shape[1], net))
    names = [face.save_picture(f"{i}.png", crop) for i, crop in enumerate(crops)]
    assert relative_error(face.extract("--pictures", *names, *flags), expected) < tolerance


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_graph_matches_its_twin(face, device, graph, precision):
    flags = ["--device", device, "--precision", precision]
    assert_like_twin(face, GRAPHS[graph](), *flags, tolerance=TOLERANCES[precision])


@pytest.mark.parametrize("seed", range(25))
def test_fusing_keeps_the_meaning_of_any_chain(face, seed):
    draw, nets, x = random.Random(seed), [], torch.zeros(1, *CROP)
    for _ in range(10):
        channels, side = x.shape[1], min(x.shape[2:])
        size = draw.randint(1, min(side, 3))
        choices = [conv(draw.randint(2, 12), channels, size, 1, draw.randint(1, 2))] * 3
        choices += [pad(draw.randint(-(side > 2), 2))] * 2 + [pooling(size, draw.randint(1, 2))]
        choices += [adder(torch.randn(x.shape) * 20), bias(channels), norm(channels), scale(-0.7)]
        nets.append(draw.choice(choices))
        (x,) = run_net(nets[-1], [x])
    assert_like_twin(face, chain(*nets, bias(x.shape[1])), "--precision", "fp16", tolerance=3e-3)


def test_viplfacenet_matches_its_twin(face, device):
    model, crops = face.save_model(random_viplfacenet(random_crops(4))), random_crops(2)
    assert (face.folder / "model.bin").stat().st_size == PUBLISHED_BYTES
    expected = features(model, crops.double())
    assert torch.cosine_similarity(*expected, dim=0) < 0.95
    flags = ["--device", device, "--pictures"]
    flags += [face.save_picture(f"{i}.png", crop) for i, crop in enumerate(crops)]
    assert relative_error(face.extract(*flags), expected) < 2e-5
    if device == "cuda":
        half = face.extract(*flags, "--precision", "fp16")
        assert torch.cosine_similarity(half, expected).min() > 0.9999


@pytest.mark.parametrize("precision", TOLERANCES)
def test_replayed_batches_give_their_own_features(face, device, precision):
    model, crops = face.save_model(small_model()), noise(5, 3, 8, 8)
    names = [face.save_picture(f"{i}.png", crop) for i, crop in enumerate(crops)]
    (face.folder / "list.txt").write_text("\n".join(names * 230))
    actual = face.extract("--list", "list.txt", "--device", device, "--precision", precision)
    expected = features(model, crops.double()).repeat(230, 1)
    assert relative_error(actual, expected) < TOLERANCES[precision]


def test_a_second_kind_of_batch_is_recorded_afresh(face, device):
    face.save_model(small_model())
    names = [face.save_picture(f"{i}/a.png", crop) for i, crop in enumerate(noise(3, 3, 8, 8))]
    marks = " 2 2 5 2 4 4 2 6 5 6"
    (face.folder / "known.txt").write_text("\n".join(names * 200))
    (face.folder / "new.txt").write_text("\n".join([name + marks for name in names] * 200))
    flags = ["--model", "model.bin", "--gallery", "known.txt", "--list", "new.txt"]
    lines = face.output("identify", *flags, "--device", device, "--precision", "fp16").splitlines()
    assert len(set(lines)) == 3
    assert lines == lines[:3] * 200


def test_an_fp16_overflow_is_reported(face, device):
    face.save_model(Model((3, 2, 2), 8, chain(scale(1e4), conv(2, 3, 1, 1))))
    flags = ["--device", device, "--pictures", face.save_picture("a.png", noise(3, 2, 2))]
    assert_refused(face.try_extract(*flags, "--precision", "fp16"), "model.bin", "fp32")
    assert face.extract(*flags).isfinite().all()


def file_of(net, features=1):
    return model_bytes(Model((3, 8, 8), features, net))


def nested(depth):
    return chain(nested(depth - 1)) if depth else pad(0)


HEADER = integers(3, 8, 8, 1)
BAD_FILES = {
    "is not a SeetaFace model": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "1 bytes too many": lambda: model_bytes(small_model()) + b"\0",
    "does not fit in": lambda: (
        HEADER + text("InnerProduct") + text("end") + integers(*[2**31 - 1] * 4)
    ),
    'unknown type "Relu"': lambda: file_of(Net("Relu")),
    "Eltwise SUM": lambda: file_of(Net("Eltwise", {"eltwise_op": "SUM"})),
    "no pad of the right type": lambda: file_of(pad(1.0)),
    "given twice": lambda: HEADER + text("Pad") + 2 * (text("pad") + integers(1, 0)),
    "nested over 64": lambda: file_of(nested(65)),
    "not an earlier one": lambda: file_of(container([pad(0)], [(0, 0), (0, 0)])),
    "nothing takes": lambda: file_of(container([pad(0), pad(0)], [(-1, 0), (-1, 0), (1, 0)])),
    "NaN": lambda: file_of(adder(torch.full((1, 1, 1, 1), torch.nan))),
    "layer 2: Conv's filters": lambda: file_of(chain(pad(0), conv(1, 4, 1, 1))),
    "stride of 0": lambda: file_of(conv(1, 3, 1, 1, stride=0)),
    "leaves nothing": lambda: file_of(pad(-4)),
    "over the limit": lambda: file_of(pad(2**31 - 1)),
    "the network gives 192": lambda: file_of(pad(0)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_model_is_refused(face, cause):
    (face.folder / "model.bin").write_bytes(BAD_FILES[cause]())
    picture = face.save_picture("a.png", noise(3, 8, 8))
    assert_refused(face.try_extract("--device", "cpu", "--pictures", picture), "model.bin", cause)
    assert not (face.folder / "out.npy").exists()


def test_a_huge_file_is_refused_unread(face):
    with (face.folder / "model.bin").open("wb") as file:
        file.truncate(5 << 30)
    assert_refused(
        face.try_extract("--pictures", face.save_picture("a.png", noise(3, 8, 8))), "limit"
    )


def test_no_cut_or_damage_crashes_it(face):
    whole = model_bytes(Model((3, 2, 2), 2, chain(conv(1, 3, 1, 1), pooling(2, 1), dense(2, 1))))
    flags = ["--device", "cpu", "--pictures", face.save_picture("a.png", noise(3, 2, 2))]
    for at in range(0, len(whole), 3):
        (face.folder / "model.bin").write_bytes(whole[:at])
        assert_refused(face.try_extract(*flags), "model.bin")
        damage = struct.pack("<i", [-1, 0, 7, 2**31 - 1][at % 4])
        (face.folder / "model.bin").write_bytes(whole[:at] + damage + whole[at + 4 :])
        assert face.try_extract(*flags).returncode in (0, 1)
