"""The Python package inside a program that forks, or captures CUDA graphs."""

import gc
import os
import sys

import numpy as np
import pytest
import torch
from conftest import run_captured
from their_models import make

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")

FORKING_PROGRAM = """
import os, signal, threading, numpy as np, onecu
model = onecu.PointNet.load(onecu.DEMO / "weights.h5", device="cpu")
clouds = np.random.default_rng(0).random((4, 200, 3), np.float32)
expected, done = model.predict(clouds), threading.Event()
def keep_predicting():
    while not done.is_set():
        model.predict(clouds)
caller = threading.Thread(target=keep_predicting)
caller.start()
statuses = []
while len(statuses) < 12 and not any(statuses):
    if len(statuses) == 8:
        done.set()
        caller.join()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(not np.array_equal(model.predict(clouds), expected)))
    statuses.append(os.waitpid(child, 0)[1])
done.set()
print(set(statuses))
"""


def test_a_child_of_fork_predicts_during_and_after_its_parents_calls():
    variables = os.environ | {"ONECU_THREADS": "16"}
    result = run_captured([sys.executable, "-c", FORKING_PROGRAM], env=variables, timeout=120)
    assert result.stdout == "{0}\n", result.stderr


@pytest.fixture
def load(onecu_info):
    if onecu_info["device"] != "cuda":
        pytest.skip("needs a GPU")
    return lambda **options: onecu.PointNet.from_state_dict(make("yanx27").state_dict(), **options)


@pytest.mark.parametrize("shape", [(1, 1024, 3), (32, 1024, 3), (200, 4096, 3), (3000, 40, 3)])
@pytest.mark.parametrize("options", [{}, {"precision": "fp32", "normalize": True}], ids=str)
def test_a_graph_replays_on_the_new_contents_of_its_input(load, shape, options):
    model, graph = load(**options), torch.cuda.CUDAGraph()
    points = torch.zeros(shape, device="cuda")
    with torch.cuda.graph(graph):
        logp, features = model.predict(points), model.global_features(points)
        ragged = model.predict([points[0, :7], points[-1]])
    for _ in range(3):
        points.uniform_(-1, 1)
        model.predict(torch.rand((5, 77, 3), device="cuda"))
        graph.replay()
        assert logp.equal(model.predict(points))
        assert features.equal(model.global_features(points))
        assert ragged.equal(model.predict([points[0, :7], points[-1]]))
        assert np.isfinite(logp.cpu().numpy()).all()


def test_graphs_that_are_gone_give_their_memory_back(load):
    model, points = load(), torch.rand((200, 4096, 3), device="cuda")
    used = []
    for _ in range(40):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            model.predict(points)
        graph.replay()
        torch.cuda.synchronize()
        del graph
        gc.collect()
        used.append(-torch.cuda.mem_get_info()[0])
    assert used[-1] - used[9] < 256 << 20


def test_critical_points_are_refused_in_a_capture(load):
    model, points = load(), torch.rand((2, 50, 3), device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        model.predict(points)
        with pytest.raises(onecu.Error, match="cannot capture"):
            model.critical_points(points)
