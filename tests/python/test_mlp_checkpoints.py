"""A stopped run of onecu-mlp or onecu-speech goes on, and ends with the bits of one left alone."""

import fcntl
import os
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
from speech_files import Corpus
from workspace import assert_refused

from reference.speech_files import write_pfile


def wait_for_step(checkpoint, step, process):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        if checkpoint.exists():
            with h5py.File(checkpoint, locking=False) as file:
                if file.attrs["step"] >= step:
                    return
        time.sleep(0.01)
    pytest.fail(f"the run never saved step {step}")


def datasets(path):
    with h5py.File(path) as file:
        return {name: value[()].tobytes() for name, value in file.items()}


@pytest.fixture
def flags(tmp_path, device):
    table = tmp_path / "table.csv"
    np.savetxt(table, np.random.default_rng(0).uniform(0, 1, (50, 4)), delimiter=",")
    return ["--data", table, "--hidden", "8,8", "--batch", "7", "--device", device]


def test_a_stopped_regression_resumes(mlp, onecu_bin, flags, tmp_path):
    saved = ["--checkpoint", tmp_path / "run.h5"]
    endless = [onecu_bin.with_name("onecu-mlp"), *flags, *saved, "--epochs", "1000000000"]
    with subprocess.Popen(
        [*endless, "--save-every", "0"], stderr=subprocess.PIPE, text=True
    ) as run:
        wait_for_step(tmp_path / "run.h5", 10, run)
        run.send_signal(signal.SIGTERM)
        assert "add --resume to go on" in run.communicate()[1]
    assert run.returncode == 1
    with h5py.File(tmp_path / "run.h5") as file:
        flags += ["--epochs", file.attrs["step"] // 7 + 3]

    assert_refused(mlp(*flags, *saved), "run.h5: exists already")
    changed = mlp(*flags, *saved, "--resume", "--lr", "0.01")
    assert changed.returncode == 1
    assert "lr was 0.001, and is now 0.01" in changed.stderr
    resumed = mlp(*flags, *saved, "--resume", "--out", tmp_path / "resumed.h5")
    assert "resuming after step" in resumed.stderr
    assert mlp(*flags, "--out", tmp_path / "whole.h5").returncode == 0
    assert datasets(tmp_path / "resumed.h5") == datasets(tmp_path / "whole.h5")


def test_a_checkpoint_never_replaces_another_file(mlp, flags, tmp_path):
    before = flags[1].read_bytes()
    assert mlp(*flags, "--checkpoint", flags[1], "--resume").returncode == 1
    assert flags[1].read_bytes() == before
    both = tmp_path / "both.h5"
    assert_refused(mlp(*flags, "--checkpoint", both, "--out", both), "both --out and --checkpoint")
    assert_refused(mlp(*flags, "--resume"), "--checkpoint")


def test_a_killed_speech_epoch_resumes(speech, onecu_bin, tmp_path, device):
    corpus, checkpoint = Corpus(tmp_path), tmp_path / "epoch.h5"
    keys = {"gpu_used": int(device == "cuda"), "dropoutflag": 1, "bunchsize": 4}
    assert speech(*corpus.words(**keys)).returncode == 0
    whole = corpus.out.read_bytes()
    corpus.out.unlink()
    words = [str(word) for word in corpus.words(**keys, checkpoint_file=checkpoint, save_every=0)]

    # A pipe with room for two of the three chunks' lines holds the run before its last chunk.
    reader, writer = os.pipe()
    os.write(writer, b" " * (fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ) - 120))
    with subprocess.Popen([onecu_bin.with_name("onecu-speech"), *words], stdout=writer) as run:
        try:
            wait_for_step(checkpoint, 14, run)
        finally:
            run.kill()
    os.close(reader)
    os.close(writer)
    assert not corpus.out.exists()

    assert "lrate was" in speech(*words, "lrate=0.001").stderr
    write_pfile(tmp_path / "other.pfile", [2 * sentence for sentence in corpus.targets])
    assert "corpus was" in speech(*words, f"targ_file={tmp_path}/other.pfile").stderr
    assert "resuming after step" in speech(*words).stderr
    assert corpus.out.read_bytes() == whole
    assert not checkpoint.exists()
