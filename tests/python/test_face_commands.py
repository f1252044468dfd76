"""Pictures, lists, alignment, the commands, and SeetaFace's class."""

import os
import subprocess

import numpy as np
import pytest
import torch
from face_workspace import FaceWorkspace, identity_model, noise, relative_error, small_model
from PIL import ExifTags, Image, ImageOps
from torch.nn import functional
from workspace import assert_refused

from reference.face import MEAN_FACE, align, features
from reference.seeta_file import read_blob, read_model

LANDMARKS = [12.5, 14, 27.25, 12, 21, 21.5, 15, 31, 28, 29.75]
POINTS = torch.tensor(LANDMARKS).reshape(5, 2)


@pytest.fixture
def face(onecu_bin, tmp_path):
    return FaceWorkspace(onecu_bin, tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.ppm", "a.pgm"])
def test_a_picture_is_read_in_bgr_order(face, name):
    face.save_model(identity_model(3, 6, 9))
    picture = noise(1 if name == "a.pgm" else 3, 6, 9)
    face.save_picture(name, picture, quality=100, subsampling=0)
    error = face.extract("--pictures", name).reshape(3, 6, 9) - picture
    assert error.abs().max() <= (4 if name == "a.JPG" else 0)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
def test_any_kind_of_png_gives_the_same_pixels(face, mode):
    face.save_model(identity_model(3, 6, 9))
    grey = noise(6, 9).numpy()
    wide = Image.fromarray(grey.astype(np.uint16) * 257)
    (wide if mode == "I;16" else Image.fromarray(grey).convert(mode)).save(face.folder / "a.png")
    assert (face.extract("--pictures", "a.png").reshape(3, 6, 9).numpy() == grey).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_turned_as_a_viewer_turns_it(face, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    face.save_picture("a.jpg", noise(1, 6, 9), exif=exif)
    shown = np.array(ImageOps.exif_transpose(Image.open(face.folder / "a.jpg")))
    face.save_model(identity_model(1, *shown.shape))
    assert np.abs(face.extract("--pictures", "a.jpg").numpy() - shown.ravel()).max() <= 2


@pytest.mark.parametrize("size", [(5, 4), (40, 23), (1, 1)])
def test_a_crop_of_another_size_is_stretched(face, size):
    face.save_model(identity_model(1, 11, 13))
    picture = noise(1, *size)
    expected = functional.interpolate(picture[None].double(), (11, 13), mode="bilinear").flatten(1)
    actual = face.extract("--pictures", face.save_picture("a.png", picture))
    assert (actual - expected).abs().max() < 0.501


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.pgm"])
def test_a_cut_picture_is_refused(face, name):
    face.save_model(small_model())
    path = face.folder / face.save_picture(name, noise(1, 64, 64))
    path.write_bytes(path.read_bytes()[:-400])
    assert_refused(face.try_extract("--pictures", name), name, "cut short")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is not a"), (b"P5 1 1 65535 ab", "255"), (b"P5 #c\n99999 99999 255 ", "limit")],
)
def test_a_bad_picture_is_refused(face, content, cause):
    face.save_model(small_model())
    (face.folder / "a.pgm").write_bytes(content)
    assert_refused(face.try_extract("--pictures", "a.pgm"), "a.pgm", cause)


@pytest.mark.parametrize("size", [(32, 32), (24, 40)])
def test_alignment_matches_its_twin(face, size):
    face.save_model(identity_model(3, *size))
    picture = noise(3, 36, 40)
    expected = align(picture.double(), POINTS, size)
    assert (expected == 0).any()
    actual = face.extract(
        "--pictures", face.save_picture("a.png", picture), "--landmarks", *LANDMARKS
    )
    assert relative_error(actual, expected.reshape(1, -1)) < 1e-5


def test_crop_keeps_a_picture_that_is_aligned_already(face):
    picture = noise(3, 256, 256) // 2
    name = face.save_picture("ann/a.ppm", picture)
    words = ["crop", "--out", "crops", "--pictures", name, name, "--landmarks"]
    words += np.ravel(MEAN_FACE * 2).tolist()
    face.output(*words)
    for written in ("a.png", "a-2.png"):
        crop = torch.tensor(np.array(Image.open(face.folder / "crops/ann" / written)))
        assert (crop.permute(2, 0, 1).flip(0).int() - picture)[:, 1:-1, 1:-1].abs().max() <= 1


def test_crop_goes_on_after_a_stop_and_replaces_nothing(face):
    names = [face.save_picture(f"ann/{i}.png", noise(3, 9, 9)) for i in range(3)]
    words = ["crop", "--out", "crops", "--pictures", *names]
    face.output(*words[:-1])
    face.output(*words)
    assert len(list((face.folder / "crops/ann").iterdir())) == 3

    before = (face.folder / "crops" / names[1]).read_bytes()
    face.save_picture(names[1], noise(3, 9, 9))
    assert_refused(face.run(*words), "crops/ann/1.png: exists already")
    assert (face.folder / "crops" / names[1]).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("extract --model model.bin --out model.bin", "must end in"),
        ("bench --model model.bin --out model.bin", "must end in"),
        ("train --out ./list.txt", "is the list"),
        ("train --out ann/a.png", "is a picture's name"),
        ("selftest --model model.bin --features a.npy", "takes a .dat"),
    ],
)
def test_a_mixed_up_file_is_refused_and_kept(face, words, cause):
    face.save_model(small_model())
    names = [face.save_picture(f"{person}/a.png", noise(3, 8, 8)) for person in ("ann", "bob")]
    (face.folder / "list.txt").write_text("\n".join(names))
    before = {path: path.read_bytes() for path in face.folder.rglob("*.*")}
    assert_refused(face.run(*words.split(), "--list", "list.txt"), cause)
    assert {path: path.read_bytes() for path in face.folder.rglob("*.*")} == before


def test_it_tells_of_pictures_left_out_and_of_a_gallery_of_one(face):
    face.save_model(small_model())
    name = face.save_picture("known/ann/a.PNG", noise(3, 8, 8))
    face.save_picture("known/ann/b.bmp", noise(3, 8, 8))
    result = face.run("identify", "--model", "model.bin", "--gallery", "known", "--pictures", name)
    assert result.stdout == f"1.000000\tann\t{name}\n"
    assert "left out 1 " in result.stderr
    assert "known/ann/b.bmp" in result.stderr
    assert 'only one person, "ann"' in result.stderr


@pytest.mark.parametrize(
    ("lead", "gap", "end"),
    [("", "\t", "\n"), ("\ufeff", " ", "\r\n\r\n"), ("\n", ", ", "\r"), ("", ";", ";\n")],
)
def test_a_list_is_read_however_it_was_saved(face, lead, gap, end):
    face.save_model(small_model())
    name = face.save_picture("set/in/a b.png", noise(3, 36, 40))
    line = gap.join(["in\\a b.png", *map(str, LANDMARKS)]) + end
    (face.folder / "set/list.txt").write_bytes((lead + 2 * line).encode())
    expected = face.extract("--pictures", name, name, "--landmarks", *LANDMARKS, *LANDMARKS)
    assert face.extract("--list", "set/list.txt").equal(expected)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("\n", "lists no pictures"),
        ("a.png\nb.png -1", 'line 2: the picture "b.png" does not exist'),
        ("path,label\na.png,1", "a list has no header"),
        ("a.png 1 2 3", "ends in 3 numbers"),
        ("a.png\na.png" + " 1" * 10, "every line"),
        ("a.png" + " 0.5" * 10, "in pixels"),
        ("a.png" + " 50 50 90 50" * 2 + " 70 70", "outside"),
    ],
)
def test_a_bad_list_is_refused(face, lines, cause):
    face.save_model(small_model())
    face.save_picture("a.png", noise(3, 8, 8))
    (face.folder / "list.txt").write_text(lines)
    assert_refused(face.try_extract("--list", "list.txt"), cause)


def test_compare_identify_and_selftest(face):
    face.save_model(identity_model(3, 8, 8))
    ann, bob = noise(2, 3, 8, 8)
    for name, picture in {"known/ann": ann, "known/bob": bob, "new/bob": bob // 2}.items():
        face.save_picture(f"{name}/1.png", picture)
    face.save_picture("new/eve/1.png", ann)
    (face.folder / "known/ann/Thumbs.db").touch()
    model = ["--model", "model.bin"]

    printed = face.output("compare", *model, "--people", "known")
    cosine = torch.cosine_similarity(ann.flatten().double(), bob.flatten().double(), dim=0)
    assert float(printed) == pytest.approx(float(cosine), abs=1e-6)

    lines = face.output("identify", *model, "--gallery", "known", "--people", "new/").splitlines()
    assert lines[0].endswith("\tbob\tnew/bob/1.png")
    assert lines[1:] == ["1.000000\tann\tnew/eve/1.png", "accuracy: 0.5000 (1 of 2)"]

    face.output("extract", *model, "--people", "known", "--out", "feats.dat")
    with (face.folder / "feats.dat").open("rb") as file:
        assert read_blob(file).equal(torch.stack([ann, bob]).reshape(2, -1, 1, 1).float())
    selftest = ["selftest", *model, "--features", "feats.dat"]
    assert face.output(*selftest, "--people", "known").endswith("mean: 1.000000\n")
    swapped = face.run(*selftest, "--people", "new")
    assert swapped.returncode == 1
    assert "under 0.99" in swapped.stderr
    assert_refused(face.run(*selftest, "--pictures", "new/eve/1.png"), "[2, 192]")


def test_training_writes_a_model_that_the_twin_reads_and_that_identifies(face, device):
    crops = noise(4, 3, 256, 256)
    train = ["train", "--people", "people", "--out", "model.bin", "--epochs", 1, "--device", device]
    names = [face.save_picture(f"people/0/{i}.png", crops[i]) for i in (0, 1)]
    assert_refused(face.run(*train), "two people")
    names += [face.save_picture(f"people/1/{i}.png", crops[i]) for i in (2, 3)]
    assert face.output(*train).startswith("epoch 1 of 1: loss ")
    model = read_model(face.folder / "model.bin")
    assert (model.crop, model.feature_size) == ((3, 256, 256), 2048)
    assert (
        relative_error(face.extract("--pictures", *names), features(model, crops.double())) < 1e-4
    )
    for person, crop in enumerate(crops[::2]):
        face.save_picture(f"new/{person}/unseen.png", crop ^ (noise(*crop.shape) & 1))
    flags = ["--model", "model.bin", "--gallery", "people", "--people", "new", "--device", device]
    assert face.output("identify", *flags).endswith("(2 of 2)\n")


def test_a_checkpoint_is_kept_and_resumed(face, device):
    for i, crop in enumerate(noise(2, 3, 9, 9)):
        face.save_picture(f"people/{i}/a.png", crop)
    train = ["train", "--people", "people", "--epochs", 1, "--device", device]
    assert_refused(face.run(*train, "--out", "a.bin", "--resume"), "--checkpoint")
    train += ["--checkpoint", "run.h5", "--out"]
    face.output(*train, "a.bin")
    assert_refused(face.run(*train, "b.bin"), "run.h5", "--resume")
    resumed = face.run(*train, "b.bin", "--resume")
    assert "resuming after step 1 of 1" in resumed.stderr
    assert (face.folder / "a.bin").read_bytes() == (face.folder / "b.bin").read_bytes()


def test_plan_names_each_steps_kernel_and_layers(face):
    face.save_model(small_model())
    words = ["plan", "--model", "model.bin", "--device", "cpu"]
    assert face.output(*words).startswith("step 1: plain conv2d, fp32\n  layers: layer1\n")
    assert "step 3: half_conv2d, fp16\n  layers: flatten layer3\n" in face.output(
        *words, "--precision", "fp16"
    )


def test_it_identifies_unseen_pictures_of_the_att_faces(face, device, shared):
    if device == "cpu":
        pytest.skip("trains for too long on a CPU")
    for picture in (shared / "data/faces").glob("*/*.pgm"):
        folder = face.folder / ("known" if int(picture.stem) <= 7 else "new") / picture.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / picture.name).symlink_to(picture)
    face.output("train", "--people", "known", "--out", "model.bin")
    for precision in ("fp32", "fp16"):
        flags = ["--model", "model.bin", "--precision", precision]
        last = face.output(
            "identify", *flags, "--gallery", "known", "--people", "new"
        ).splitlines()[-1]
        print(precision, last)
        assert last.endswith("of 120)")
        assert float(last.split()[1]) >= 0.93


def test_seetafaces_class(face, root):
    library = face.program.parent / "src/api"
    if not (library / "libonecu.so").exists():
        pytest.skip(f"there is no libonecu.so in {library}; CMake builds it")
    source, program = root / "tests/python/seeta_user.cc", face.folder / "user"
    flags = [f"-I{root}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lonecu"]
    subprocess.run(
        [os.environ.get("CXX", "g++"), "-std=c++11", source, "-o", program, *flags], check=True
    )
    model, picture = face.save_model(small_model()), noise(3, 36, 40)
    words = [program, face.folder / "model.bin", *map(str, LANDMARKS)]
    pixels = picture.permute(1, 2, 0).numpy().tobytes()
    lines = subprocess.run(words, input=pixels, capture_output=True, check=True).stdout.splitlines()
    actual = torch.tensor([list(map(float, line.split())) for line in lines[:2]])
    crop = align(picture.double(), POINTS, (8, 8))
    expected = features(model, torch.stack([crop, crop.floor()]))
    assert relative_error(actual, expected) < 1e-5
    assert float(lines[2]) == pytest.approx(
        float(torch.cosine_similarity(*expected, dim=0)), abs=1e-6
    )
