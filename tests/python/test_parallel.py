"""The programs under mpirun, on this machine alone. Two ranks share the card if there is one."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import run_captured
from face_workspace import FaceWorkspace, noise
from speech_files import Corpus, flat, write_wav
from test_training import Runs
from workspace import CPU, Workspace, assert_refused, random_clouds, relative_error

from reference.speech_files import read_wts, write_norm

# Open MPI's settings for a container: as root, with few cores, and through shared memory only.
LOCAL = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "NCCL_SOCKET_IFNAME": "lo",
}


def has_mpi(program):
    return b"MPI_Init_thread" in program.read_bytes()


@pytest.fixture(scope="module")
def mpirun(onecu_bin):
    if not has_mpi(onecu_bin) or not shutil.which("mpirun"):
        pytest.skip("needs mpirun, and a build with -DONECU_MPI=ON")

    def run(ranks, program, *words, status=0):
        command = ["mpirun", "-n", ranks, onecu_bin.with_name(program), *words]
        result = run_captured(command, env=LOCAL, timeout=100)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def runs(onecu, onecu_bin, tmp_path):
    return Runs(onecu, onecu_bin, tmp_path)


def messages(result):
    return [line for line in result.stderr.splitlines() if line.startswith("onecu: ")]


# A bunch of 2 leaves one of three ranks with no sample.
@pytest.mark.parametrize(("ranks", "bunch"), [(1, 7), (2, 7), (3, 2)])
def test_speech_gets_the_weights_of_one_process(mpirun, speech, tmp_path, device, ranks, bunch):
    corpus = Corpus(tmp_path)
    words = corpus.words(dropoutflag=1, bunchsize=bunch, lrate=bunch / 20)
    words += ["gpu_used=0"] * (device == "cpu")
    alone, expected = speech(*words), flat(read_wts(corpus.out))
    corpus.out.unlink()
    together = mpirun(ranks, "onecu-speech", *words)
    assert relative_error(flat(read_wts(corpus.out)), expected) < 1e-6
    errors = [re.findall(r"error: (.*)", result.stdout) for result in (alone, together)]
    assert np.float64(errors[1]) == pytest.approx(np.float64(errors[0]), rel=1e-5)
    assert f"device: {device}\nranks: {ranks}, summed by" in together.stdout


def test_ranks_share_uneven_batches_of_faces(mpirun, onecu_bin, tmp_path, device):
    face = FaceWorkspace(onecu_bin, tmp_path)
    for i, crop in enumerate(noise(5, 3, 9, 9)):
        face.save_picture(f"people/{i % 2}/{i}.png", crop)
    words = ["train", "--people", tmp_path / "people", "--out", tmp_path / "model.bin"]
    words += ["--epochs", 1, "--device", device]
    refused = mpirun(2, "onecu-face", *words, "--batch", 2, status=1)
    assert "does not give 2 ranks two each" in refused.stderr
    lines = mpirun(2, "onecu-face", *words).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["ranks", "epoch 1 of 1"]
    assert face.extract("--people", "people").any(1).all()


def test_a_table_gets_the_weights_and_predictions_of_one_process(
    mpirun, onecu_bin, tmp_path, device
):
    x = np.random.default_rng(0).normal(size=(501, 23))
    table = tmp_path / "table.csv"
    np.savetxt(table, np.c_[x, abs(x[:, 0]) + x[:, 1]], delimiter=",")
    starters = {
        "alone": lambda *words: run_captured([onecu_bin.with_name("onecu-mlp"), *words]),
        "together": lambda *words: mpirun(2, "onecu-mlp", *words),
    }
    results = []
    for name, start in starters.items():
        model, out, flags = (
            tmp_path / f"{name}.h5",
            tmp_path / name,
            ("--data", table, "--device", device),
        )
        # 450 rows train, so each epoch ends with a batch of one.
        log = start(
            *flags, "--out", model, "--epochs", 3, "--batch", 449, "--hidden", "64,64"
        ).stderr
        start("predict", *flags, "--model", model, "--out", out)
        with h5py.File(model) as file:
            weights = np.concatenate([file[key][...].ravel() for key in file if key[:2] == "fc"])
        losses = np.float64(re.findall(r"test loss ([\d.]+)", log))
        results.append((weights, losses, np.loadtxt(out, skiprows=1)))
    for alone, together in zip(*results, strict=True):
        assert relative_error(together, alone) < 1e-5


def test_more_gpus_than_there_are_is_one_message(mpirun, tmp_path):
    corpus = Corpus(tmp_path)
    result = mpirun(2, "onecu-speech", *corpus.words(gpu_used=3), status=1)
    [message] = messages(result)
    assert "gpu_used=3, but the 2 ranks have" in message and not corpus.out.exists()


def test_ranks_with_different_settings_are_refused(mpirun, onecu_bin, tmp_path):
    corpus, program = Corpus(tmp_path), onecu_bin.with_name("onecu-speech")
    second = (":", "-n", 1, program, *corpus.words(gpu_used=0, lrate=2))
    result = mpirun(1, program.name, *corpus.words(gpu_used=0), *second, status=1)
    assert "the ranks differ" in result.stderr


def test_enhance_shares_out_a_folder(mpirun, speech, tmp_path):
    for i in range(3):
        write_wav(tmp_path / f"in/{i}.wav", np.random.default_rng(i).normal(0, 999, 900))
    write_norm(tmp_path / "norm", [19] * 129, [0.5] * 129)
    speech("init", "--sizes", "258,9,129", "--out", tmp_path / "w")
    words = ("enhance", tmp_path / "in", "--weights", tmp_path / "w", "--norm", tmp_path / "norm")
    speech(*words, tmp_path / "1", *CPU)
    mpirun(2, "onecu-speech", *words, tmp_path / "2", *CPU)
    one, two = ({path.name: path.read_bytes() for path in (tmp_path / n).iterdir()} for n in "12")
    assert len(one) == 3 and one == two


@pytest.mark.parametrize("sizes", [[20], [20, 5, 33, 700, 1]])
def test_infer_gives_the_same_file(mpirun, onecu, tmp_path, device, sizes):
    space = Workspace(onecu, tmp_path)
    space.set_clouds(random_clouds(sizes), [1] * len(sizes))
    alone = space.infer("--device", device)
    space.onecu = lambda *words: mpirun(2, "onecu", *words)
    space.out.unlink()
    together = space.infer("--device", device)
    assert together.rows == alone.rows
    assert re.sub(r"(ranks|time):.*\n", "", together.stdout) == re.sub(
        "time:.*\n", "", alone.stdout
    )


def test_a_bad_cloud_of_the_second_rank_is_named(mpirun, onecu, tmp_path):
    space = Workspace(lambda *words: mpirun(2, "onecu", *words, status=1), tmp_path)
    space.clouds[2][0, 0] = np.nan
    space.set_clouds(space.clouds)
    [message] = messages(space.run(*CPU))
    assert "rank 1" in message and "c0002" in message and not space.out.exists()


def test_pointnet_on_one_rank_changes_no_bit(mpirun, runs, device):
    flags = ("--epochs", 3, "--batch", 8, "--points", 16, "--device", device)
    runs.train("alone", *flags)
    result = mpirun(1, "onecu", *runs.words("job", flags))
    assert runs.weights("job") == runs.weights("alone")
    assert runs.metrics("job") == runs.metrics("alone")
    has_nccl = device == "cuda" and b"ncclAllReduce" in runs.program.read_bytes()
    assert f"ranks: 1, summed by {'NCCL' if has_nccl else 'MPI'}" in result.stdout


def test_two_ranks_resume_the_run_of_one_process(mpirun, runs):
    flags = ("--epochs", 60, "--batch", 12, "--points", 16, *CPU)
    runs.interrupt("out", flags, signal.SIGINT)
    result = mpirun(2, "onecu", *runs.words("out", (*flags, "--resume")))
    assert "resuming after step" in result.stderr and len(runs.metrics("out")) == 60


def test_unequal_shares_are_refused(mpirun, runs):
    result = mpirun(2, "onecu", *runs.words("out", ("--batch", 7, *CPU)), status=1)
    [message] = messages(result)
    assert "a batch of 7 clouds does not give 2 ranks equal shares" in message


def processes_of(launcher):
    """Its children, by rank."""
    ranks = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if f"PPid:\t{launcher}\n" in (folder / "status").read_text():
                rank = re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", (folder / "environ").read_bytes())
                ranks[int(rank[1])] = int(folder.name)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return ranks


@pytest.mark.parametrize("victim", [0, 1])
def test_pointnet_learns_and_resumes_after_a_rank_dies(mpirun, runs, device, victim):
    flags = ("--epochs", 40, "--batch", 12, "--points", 16, "--test", runs.data, "--device", device)
    mpirun(2, "onecu", *runs.words("whole", flags))
    last = runs.metrics("whole")[-1]
    assert float(last["test_accuracy"]) > 0.9 and 0.7 < float(last["accuracy"]) <= 1

    command = ["mpirun", "-n", "2", runs.program, *runs.words("cut", (*flags, "--save-every", 0))]
    with subprocess.Popen(command, env=LOCAL, stdout=subprocess.PIPE, text=True) as launcher:
        next(line for line in launcher.stdout if line.startswith("device"))
        ranks = processes_of(launcher.pid)
        next(line for line in launcher.stdout if line.startswith("epoch 2 "))
        os.kill(ranks[victim], signal.SIGKILL)
        assert launcher.wait(timeout=60) != 0
    result = mpirun(2, "onecu", *runs.words("cut", (*flags, "--resume")))
    assert 0 < int(re.search(r"resuming after step (\d+) of 160", result.stderr)[1]) < 160
    assert runs.weights("cut") == runs.weights("whole")
    assert runs.metrics("cut") == runs.metrics("whole")


def test_ranks_that_only_pmix_tells_of_are_one_job(mpirun, onecu_bin, onecu, tmp_path):
    """So srun --mpi=pmix starts them: without Open MPI's own variable for their number."""
    space = Workspace(onecu, tmp_path)
    as_srun = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2", onecu_bin]
    words = ["infer", "--weights", space.weights, "--data", space.data, *CPU]
    result = run_captured(["mpirun", "-n", 2, *as_srun, *words], env=LOCAL, timeout=100)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"ranks: \d+|clouds: \d+", result.stdout) == ["clouds: 3", "ranks: 2"]


@pytest.mark.usefixtures("mpirun")
def test_a_launcher_that_this_mpi_cannot_join_is_refused(onecu):
    result = onecu("infer", env=LOCAL | {"MV2_COMM_WORLD_SIZE": "2"}, timeout=100)
    assert result.returncode != 0
    assert "has started 2 processes, but this build's MPI sees 1" in result.stderr


@pytest.mark.parametrize(
    "launcher",
    [
        {"OMPI_COMM_WORLD_SIZE": "2"},
        {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"},
        {"PMIX_RANK": "1"},
    ],
)
def test_a_build_without_mpi_refuses_to_be_one_of_several(onecu, onecu_bin, launcher):
    if has_mpi(onecu_bin):
        pytest.skip("needs a build without MPI")
    result = onecu("infer", env=os.environ | launcher)
    assert_refused(result, "-DONECU_MPI=ON")


@pytest.mark.parametrize("program", ["main", "test", "train"])
def test_the_courses_files_have_neither_mpi_nor_nccl(root, tmp_path, program):
    subprocess.run(["bash", root / "merge.sh", program, tmp_path / "merged.cu"], check=True)
    assert not re.search(r"\bMPI_|mpi\.h|\bnccl", (tmp_path / "merged.cu").read_text())
