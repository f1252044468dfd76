"""No program loses a file: not by its output's name, a full disk or a kill."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from released_files import READERS, SPEECH_EPOCH, STOPPED_RUN
from workspace import assert_refused

# Each command up to the name of its output, and a file of that output's own kind.
WRITERS = {
    "infer": (f"{READERS['txt.csv']} --out ", "expected/version2.csv"),
    "mlp train": ("onecu-mlp --data table.csv --hidden 4 --epochs 1 --out ", "mlp.h5"),
    "mlp predict": (f"{READERS['mlp.csv']} --out ", "expected/mlp.csv"),
    "speech init": ("onecu-speech init --sizes 3,2 --out ", "speech/speech.wts"),
    "speech epoch": (f"{SPEECH_EPOCH} outwts_file=", "speech/speech.wts"),
    "speech log": (f"{SPEECH_EPOCH} outwts_file=new.wts log_file=", "epoch.log"),
    "speech enhance": (f"{READERS['speech.wav']} --out ", "expected/speech.wav"),
}
OTHER_KINDS = ["clouds.h5", "start.h5", "finished/fc3.bias.txt", "table.csv", "face.bin"]

# Kills its process at the rename whose number is in KILL_AT_RENAME.
KILLER = """
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
int rename(const char* from, const char* to) {
  static int count;
  if (++count == atoi(getenv("KILL_AT_RENAME"))) raise(SIGKILL);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


def contents(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_replaces_only_its_own_kind(attempt, released, writer):
    line, own_kind = WRITERS[writer]
    (released / "epoch.log").write_text("parameters input:\n")
    before = contents(released)
    for other in OTHER_KINDS:
        assert_refused(attempt(line + other), other, "overwrit")
    assert contents(released) == before
    result = attempt(line + own_kind)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("onecu-face train --pictures face.png --out", "model.bin"),
        (f"{READERS['face.npy']} --out", "features.dat"),
        (f"{READERS['face.npy']} --out", "features.npy"),
        ("onecu-face bench --model face.bin --pictures face.png --out", "features.npy"),
        (f"{READERS['dump']} --device cpu --out", "dumps/c000/manifest.json"),
        (f"{STOPPED_RUN} --out", "theirs/conv1.weight.txt"),
    ],
)
def test_the_right_name_does_not_make_a_file_of_the_right_kind(attempt, released, line, victim):
    (released / victim).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(released / "table.csv", released / victim)
    before = contents(released)
    assert_refused(attempt(f"{line} {Path(victim).parts[0]}"), victim, "overwrit")
    assert contents(released) == before


def test_a_folder_of_links_is_not_enhanced_onto_its_own_files(attempt, released):
    (released / "links").mkdir()
    (released / "links/noisy.wav").symlink_to(released / "noisy.wav")
    line = "onecu-speech enhance links . --weights speech/speech.wts"
    assert_refused(attempt(line), "would overwrite an input")


def test_a_kill_leaves_one_whole_set_of_txt_weights_or_a_refusal(attempt, released):
    killer = released / "killer.so"
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", killer]
    subprocess.run(compiler, input=KILLER, text=True, check=True)
    resume, run = f"{STOPPED_RUN} --out stopped --resume", released / "stopped"
    assert attempt(resume).returncode == 0
    new = contents(run, "*.txt")

    outcomes = set()
    for rename in (1, 5, 6, 50, len(new), len(new) + 4):
        for path in run.glob("*.txt"):
            path.unlink()
        for path in (released / "named").glob("*.txt"):
            shutil.copy(path, run)
        (run / "onecu_incomplete").unlink(missing_ok=True)
        old = contents(run, "*.txt")
        variables = {"LD_PRELOAD": str(killer), "KILL_AT_RENAME": str(rename)}
        assert attempt(resume, env=os.environ | variables).returncode == -signal.SIGKILL
        result = attempt("onecu infer --weights stopped --data clouds.h5")
        outcomes.add(result.returncode)
        if result.returncode == 0:
            assert contents(run, "*.txt") in (old, new)
        else:
            assert_refused(result, "a mix of two sets", "--resume")
    assert outcomes == {0, 1}
    assert attempt(resume).returncode == 0
    assert contents(run, "*.txt") == new
    assert not [*run.glob("onecu_incomplete*"), *run.glob("*.tmp*")]


def test_a_full_disk_leaves_the_older_txt_weights(attempt, released):
    run = released / "stopped"
    for path in (released / "named").glob("*.txt"):
        shutil.copy(path, run)
    (run / "fc2.bias.txt").unlink()
    (run / "fc2.bias.txt").symlink_to("/dev/full")
    before = contents(run, "*.txt*")
    result = attempt(f"{STOPPED_RUN} --out stopped --resume")
    assert result.returncode == 1
    assert result.stderr.endswith("fc2.bias.txt: cannot write: No space left on device\n")
    assert contents(run, "*.txt*") == before
    assert not (run / "onecu_incomplete").exists()
