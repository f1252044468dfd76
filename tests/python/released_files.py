"""Makes tests/released/files.tar.xz with the programs of release 0.1. See the README beside it.

Usage: PYTHONPATH=. python tests/python/released_files.py RELEASED_CHECKOUT
"""

import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from face_workspace import conv, dense, noise, pad
from PIL import Image
from speech_files import write_wav
from test_training import rods
from workspace import TINY

from reference.architecture import Architecture
from reference.clouds import write_clouds
from reference.random_weights import random_pointnet
from reference.seeta_file import Model, Net, chain, model_bytes
from reference.viplfacenet import adder, pooling
from reference.weights import write_weights

ARCHIVE = Path(__file__).resolve().parents[1] / "released/files.tar.xz"
TRAIN = "onecu train --data clouds.h5 --init start.h5 --batch 4 --points 16 --device cpu"
STOPPED_RUN = f"{TRAIN} --epochs 5 --dropout 0.3"
SPEECH_EPOCH = (
    "onecu-speech fea_file=speech/noisy.pfile targ_file=speech/target.pfile gpu_used=0 "
    "norm_file=speech/noisy.norm train_sent_range=0-0 layersizes=516,8,129 fea_dim=129 "
    "fea_context=3 targ_offset=1 bunchsize=8 lrate=0.03 dropoutflag=1 hid_omit=0.1"
)
# Each of these commands reads a stored file. With --out expected/NAME it made that file.
READERS = {
    "version1.csv": "onecu infer --weights finished/weights.h5 --data clouds.h5",
    "txt.csv": "onecu infer --weights finished --data clouds.h5",
    "version2.csv": "onecu infer --weights named/weights.h5 --data clouds.h5",
    "named_txt.csv": "onecu infer --weights named --data clouds.h5",
    "dump": "onecu dump --target model --name pointnet --path layers --weights finished "
    "--data clouds.h5 --count 1",
    "mlp.csv": "onecu-mlp predict --model mlp.h5 --data table.csv",
    "face.npy": "onecu-face extract --model face.bin --pictures face.png",
    "speech.wav": "onecu-speech enhance --weights speech/speech.wts --in noisy.wav",
}
# The release's own trainer gives only the stock face network, of 100 MB, so its writer is called.
FACE_WRITER = """
#include "io/seeta_model.h"
int main() { onecu::write_seeta_model("face.bin", onecu::read_seeta_model("face.bin")); }
"""


def write_inputs(folder):
    generator = np.random.default_rng(0)
    write_clouds(folder / "clouds.h5", rods(12))
    write_weights(folder / "start.h5", random_pointnet(Architecture.uniform(TINY.main, classes=3)))
    table = generator.uniform(1, 9, (40, 3)).round(2)
    np.savetxt(folder / "table.csv", table, "%g", ",", header="area,rooms,price", comments="")
    clean = 4000 * np.sin(0.2 * np.arange(3000))
    write_wav(folder / "clean.wav", clean)
    write_wav(folder / "noisy.wav", clean + generator.normal(0, 1000, len(clean)))

    torch.manual_seed(0)
    Image.fromarray(noise(12, 12, 3).numpy()).save(folder / "face.png")
    statistics = [torch.randn(1, 4, 1, 1), 1 + torch.rand(1, 4, 1, 1), torch.ones(1, 1, 1, 1)]
    layers = [adder(-128 * torch.ones(1, 3, 1, 1)), pad(-1), conv(4, 3, 3, 3)]
    layers += [adder(torch.randn(1, 4, 1, 1)), Net("Bn", {"epsilon": 1e-5}, statistics)]
    layers += [pooling(2, 2), dense(12, 64)]
    (folder / "face.bin").write_bytes(model_bytes(Model((3, 12, 12), 12, chain(*layers))))


def stop_within_an_epoch(words, folder):
    """Where Ctrl-C lands is chance, so it tries until the run stops between two epochs' ends."""
    for attempt in range(1, 20):
        shutil.rmtree(folder / "stopped", ignore_errors=True)
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            next(line for line in process.stdout if line.startswith("epoch 2"))
            time.sleep(0.02 * attempt)
            process.send_signal(signal.SIGINT)
            process.communicate()
        with h5py.File(folder / "stopped/checkpoint.h5") as file:
            if file.attrs["step"] % 3 != 0:
                return
    raise RuntimeError("no run stopped within an epoch")


def write_released_files(checkout, folder):
    def words_of(line):
        return f"{checkout}/build/{line}".split()

    def run(line):
        subprocess.run(words_of(line), cwd=folder, check=True)

    names = "--class-names x y z"
    stop_within_an_epoch(words_of(f"{STOPPED_RUN} {names} --out stopped --save-every 0"), folder)
    run(f"{STOPPED_RUN} --out finished")
    run(f"{TRAIN} --epochs 1 --normalize {names} --out named")
    for unused in [*folder.glob("stopped/*.txt"), *folder.glob("[fn]*/checkpoint.h5")]:
        unused.unlink()
    run("onecu-mlp --data table.csv --hidden 8,4 --scale --epochs 3 --batch 16 --out mlp.h5")
    run("onecu-speech pack --noisy noisy.wav --clean clean.wav --target mask --out speech")
    run(f"{SPEECH_EPOCH} outwts_file=speech/speech.wts")
    libraries = [checkout / f"build/libonecu{part}.a" for part in ("-commands", "")]
    writer = ["c++", f"-I{checkout}/src", "-x", "c++", "-", "-x", "none", *libraries, "-pthread"]
    subprocess.run(writer, input=FACE_WRITER, text=True, cwd=folder, check=True)
    subprocess.run(["./a.out"], cwd=folder, check=True)
    (folder / "a.out").unlink()
    (folder / "expected").mkdir()
    for name, line in READERS.items():
        run(f"{line} --device cpu --out expected/{name}")


def without_owner(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "w:xz") as archive:
        write_inputs(Path(scratch))
        write_released_files(Path(sys.argv[1]).resolve(), Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            archive.add(path, path.name, filter=without_owner)
