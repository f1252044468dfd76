"""onecu-speech as BPtrain: its formulas, its files and its refusals."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from speech_files import Corpus, flat
from workspace import assert_refused, relative_error

from reference.speech_files import read_wts, write_pfile, wts_bytes


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path)


@pytest.fixture
def train(speech, corpus):
    """Runs an epoch, on the CPU unless told otherwise, and returns the weights' bytes."""

    def run(device="cpu", **changes):
        result = speech(*corpus.words(gpu_used=int(device == "cuda"), **changes))
        assert result.returncode == 0, result.stderr
        assert f"device: {device}" in result.stdout
        return corpus.out.read_bytes()

    return run


def logged_error(corpus):
    log = corpus.keys["log_file"].read_text()
    return float(re.search(r"^CV over\. squared error: (\d+\.\d{6})$", log, re.MULTILINE)[1])


def test_an_epoch_follows_the_formulas(train, corpus, device):
    written = train(device)
    layers, expected = read_wts(corpus.out), corpus.expected_layers()
    assert written == wts_bytes(layers)
    assert relative_error(flat(layers), flat(expected)) < 1e-5
    assert logged_error(corpus) == pytest.approx(corpus.expected_error(expected), rel=1e-5)
    chunks = r"(Starting chunk [123] of 3 containing [35]0 samples\.\n){3}"
    log = corpus.keys["log_file"].read_text()
    assert re.fullmatch(chunks + r"CV over.*\nTotal cost time: \d+\.\d s\.\n", log)


def test_dropout_repeats_and_scales_the_weights_only_for_cv(train, corpus, device):
    first = train(device, dropoutflag=1)
    layers = read_wts(corpus.out)
    assert logged_error(corpus) == pytest.approx(
        corpus.expected_error(layers, (0.1, 0.2)), rel=1e-5
    )
    assert relative_error(flat(layers), flat(corpus.expected_layers())) > 1e-3
    assert train(device, dropoutflag=1) == first
    assert train(device, dropoutflag=1, initwts_file=corpus.out, lrate=0) == first


def test_labels_and_a_missing_index_change_nothing(train, corpus):
    plain = train()
    write_pfile(corpus.keys["fea_file"], corpus.features, labels=2)
    write_pfile(corpus.keys["targ_file"], corpus.targets, index=False)
    assert train() == plain


def test_a_norm_file_as_an_editor_saves_it(train, corpus):
    plain, path = train(), corpus.keys["norm_file"]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert train() == plain


def test_an_unknown_key_is_noted(speech, corpus):
    result = speech(*corpus.words(momentun=0.9, gpu_used=0))
    assert (result.returncode, result.stderr) == (0, "onecu: ignoring the unknown key momentun\n")


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"lrate": ""}, "lrate= is required"),
        ({"lrate": "1,5"}, 'lrate must be a number, not "1,5"'),
        ({"momentum": 1}, "momentum must be at least 0 and below 1"),
        ({"layersizes": "15,9,4"}, "layersizes must start with 20"),
        ({"layersizes": "20,9,5"}, "targ.pfile: has 4 features"),
        ({"fea_dim": 4, "fea_context": 4}, "fea.pfile: has 5 features"),
        ({"targ_offset": 3}, "targ_offset must be from 0 to 2"),
        ({"train_sent_range": "0-8"}, "has sentences 0-7"),
        ({"train_sent_range": "1-2"}, "has 2 windows of 3 frames, and needs at least 7"),
        ({"cv_sent_range": "7-6"}, "ends before it starts"),
        ({"fea_file": "absent"}, "absent: does not exist"),
        ({"outwts_file": "/absent/mlp.wts"}, "cannot write"),
        ({"gpu_used": 2}, "mpirun -n 2"),
    ],
)
def test_bad_keys(speech, corpus, changes, phrase):
    assert_refused(speech(*corpus.words(**changes)), phrase)
    assert not corpus.out.exists()


def test_the_log_and_new_weights_cannot_be_one_file(speech, corpus, tmp_path):
    words = corpus.words(outwts_file="new", log_file="./new")
    assert_refused(speech(*words, cwd=tmp_path), "is given for two files")


def test_files_that_do_not_belong_together(speech, train, corpus):
    train()
    keys = corpus.keys
    assert_refused(speech(*corpus.words(log_file=keys["fea_file"])), "would be overwritten")
    assert_refused(speech(*corpus.words(fea_file=corpus.out, outwts_file="x")), "is not a pfile")
    assert_refused(speech(*corpus.words(initwts_file=keys["fea_file"])), "is not a .wts file")
    words = corpus.words(initwts_file=corpus.out, layersizes="20,4")
    assert_refused(speech(*words), "has the sizes 20,17,9,4")
    write_pfile(keys["targ_file"], corpus.targets[::-1])
    assert_refused(speech(*corpus.words()), "sentence 0 has 9 frames")
    keys["norm_file"].write_text(keys["norm_file"].read_text().replace(".", ","))
    assert_refused(speech(*corpus.words()), "fea.norm: line 2 must be a number")


def test_a_failed_epoch_keeps_the_old_weights(speech, train, corpus):
    before = train()
    result = speech(*corpus.words(lrate=1e9, gpu_used=0))
    assert result.returncode == 1 and "diverged" in result.stderr
    corpus.features[3][8, 1] = np.nan
    write_pfile(corpus.keys["fea_file"], corpus.features)
    result = speech(*corpus.words(gpu_used=0))
    assert result.returncode == 1 and "frame 8 of sentence 3 has a NaN" in result.stderr
    assert corpus.out.read_bytes() == before


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_file_never_crashes(speech, corpus, data):
    layers = [(np.ones((3, 2)), np.ones(2)), (np.ones((2, 1)), np.ones(1))]
    whole = data.draw(st.sampled_from([wts_bytes(layers), corpus.keys["fea_file"].read_bytes()]))
    damaged = bytearray(whole[: len(whole) - data.draw(st.integers(0, 40))])
    damaged[data.draw(st.integers(0, 99))] = data.draw(st.integers(0, 255))
    corpus.out.write_bytes(damaged)
    result = speech("show", corpus.out)
    if result.returncode:
        assert_refused(result, corpus.out)


@pytest.mark.parametrize(("flags", "bound"), [((), 0.5 * (6 / 500) ** 0.5), (("--fan-in",), 0.025)])
def test_init(speech, tmp_path, flags, bound):
    assert speech("init", "--sizes", "400,100", "--out", tmp_path / "w", *flags).returncode == 0
    [(weights, biases)] = read_wts(tmp_path / "w")
    assert weights.shape == (400, 100) and not biases.any()
    assert (weights.min(), weights.max()) == pytest.approx((-bound, bound), rel=1e-3)


def test_another_writers_files_are_shown_and_kept_at_a_rate_of_zero(speech, corpus, tmp_path):
    first = " ".join(f"{value:.6f}" for value in corpus.features[0][0, :2])
    shown = speech("show", corpus.keys["fea_file"]).stdout
    assert shown.startswith(
        f"sentences: 8\nframes: 168\nfeatures: 5\nlabels: 0\nfirst frame: {first}"
    )
    wts = tmp_path / "theirs.wts"
    wts.write_bytes(wts_bytes([(np.linspace(-1, 1, 80).reshape(20, 4), np.ones(4))]))
    assert "20,4\nfirst weights: -1.000000 " in speech("show", wts).stdout
    words = corpus.words(initwts_file=wts, numlayers=2, layersizes="20,4", lrate=0)
    assert speech(*words).returncode == 0
    assert corpus.out.read_bytes() == wts.read_bytes()


def test_the_real_files_open(speech, corpus, shared, tmp_path):
    pfile, wts = shared / "data/speech/small.pfile", shared / "data/speech/tiny_6_4_2.wts"
    assert speech("show", pfile).stdout == (
        "sentences: 5\nframes: 923\nfeatures: 2\nlabels: 0\nfirst frame: -7.261627 -1.036969\n"
    )
    assert "6,4,2\nfirst weights: -0.275221 -0.026768 " in speech("show", wts).stdout
    corpus.keys["norm_file"].write_text("vec 2\n0\n0\nvec 2\n0.1\n0.1\n")
    files = {"fea_file": pfile, "targ_file": pfile, "initwts_file": wts}
    sizes = {"layersizes": "6,4,2", "fea_dim": 2, "fea_context": 2}
    words = corpus.words(**files, **sizes, train_sent_range="0-3", cv_sent_range="4-4", lrate=0)
    assert speech(*words).returncode == 0
    assert corpus.out.read_bytes() == wts.read_bytes()
