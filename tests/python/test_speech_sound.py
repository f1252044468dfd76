"""onecu-speech's steps around training: mix, pack and enhance."""

import numpy as np
import pytest
import speech_files as files
from scipy.io import wavfile
from workspace import assert_refused

from bench.speech import read_wav, si_sdr
from reference.speech_files import write_norm, write_pfile, wts_bytes


def noise(count, seed=0, level=2000):
    return np.random.default_rng(seed).normal(0, level, count).round()


def voice(count, pitch, rate=8000):
    """Bursts of harmonics, after a silence."""
    t = np.arange(count) / rate
    tone = sum(np.sin(2 * np.pi * pitch * k * t) for k in (1, 2, 3))
    return (4000 * tone * np.maximum(0, -np.sin(2 * np.pi * 3 * t))).round()


@pytest.fixture
def run(speech, tmp_path):
    def succeed(*words):
        result = speech(*words, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return succeed


def test_mix_meets_each_snr_without_clipping_inside_its_part_of_the_noise(run, tmp_path):
    files.write_wav(tmp_path / "in/a.WAV", voice(5000, 200))
    files.write_wav(tmp_path / "n.wav", np.r_[-1 - abs(noise(3000)), 1 + abs(noise(3000))])
    flags = ("--snr", "-20,0,7.5", "--noise-part", "0.5,1", "--copies", 2, "--gain", 6)
    assert run("mix", "--clean", "in", "--noise", "n.wav", *flags, "--out", ".") == "mixtures: 6\n"
    for snr in (-20, 0, 7.5):
        copies = []
        for name in (f"a+n_{snr}dB_{copy}.wav" for copy in (0, 1)):
            clean, noisy = (read_wav(tmp_path / kind / name)[0] for kind in ("clean", "noisy"))
            added = noisy - clean
            assert 10 * np.log10(clean @ clean / (added @ added)) == pytest.approx(snr, abs=0.01)
            assert added.min() >= 0
            copies.append(added)
        assert np.corrcoef(*copies)[0, 1] < 0.5


def test_mix_resamples_and_varies_the_voice(run, tmp_path):
    t = np.arange(44100) / 44100
    tones = 3000 * (np.sin(2 * np.pi * 200 * t) + np.sin(2 * np.pi * 2000 * t))
    files.write_wav(tmp_path / "a.wav", tones, 44100)
    files.write_wav(tmp_path / "n.wav", noise(9000), 16000)
    flags = ("--rate=8000", "--speed=0.5", "--tilt=0.9", "--copies=20")
    run("mix", "--clean=a.wav", "--noise=n.wav", "--snr=0", "--out=.", *flags)
    speeds, tilts = [], []
    for path in (tmp_path / "clean").iterdir():
        samples, rate = read_wav(path)
        assert rate == 8000 and samples.std() == pytest.approx(3000, rel=0.01)
        power = abs(np.fft.rfft(samples)) ** 2
        assert power[:999].argmax() == 200  # Every cycle is still there.
        speeds.append(8000 / len(samples))
        tilts.append(power[:999].sum() / power[999:].sum())
    assert 1 / 1.5 <= min(speeds) < 0.8 and 1.25 < max(speeds) <= 1.5
    assert min(tilts) < 0.3 and max(tilts) > 3


@pytest.mark.parametrize(("rate", "size"), [(8000, 256), (16000, 512)])
def test_pack_follows_the_formulas(run, tmp_path, rate, size):
    clean = [noise(count, count) for count in (size, 3001)]
    noisy = [samples + noise(len(samples)) for samples in clean]
    for i in (0, 1):
        files.write_wav(tmp_path / f"c/{i}.wav", clean[i], rate)
        files.write_wav(tmp_path / f"n/{i}.wav", noisy[i], rate)
    x, s = (np.vstack([files.spectrum(one, size) for one in kind]) for kind in (noisy, clean))
    features, bins = np.log(abs(x) ** 2), size // 2 + 1
    mean, deviation = features.mean(0), features.std(0)
    targets = {"plain": (np.log(abs(s) ** 2) - mean) / deviation, "mask": (s / x).real.clip(0, 1)}
    for target, expected in targets.items():
        run("pack", "--noisy", "n", "--clean", "c", "--out", ".", "--target", target)
        packed = files.read_pfile(tmp_path / "target.pfile", 2, bins)
        np.testing.assert_allclose(np.vstack(packed), expected, atol=2e-3)
    sentences = files.read_pfile(tmp_path / "noisy.pfile", 2, bins)
    np.testing.assert_allclose(np.vstack(sentences), features, atol=2e-3)
    write_pfile(tmp_path / "again", sentences)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "noisy.pfile").read_bytes()
    norm = np.loadtxt(tmp_path / "noisy.norm", comments="vec")
    np.testing.assert_allclose(norm, np.r_[mean, 1 / deviation], rtol=1e-3)


@pytest.fixture
def model(tmp_path):
    """Random weights for windows of three frames, as another program would have left them."""
    generator = np.random.default_rng(1)
    layers = [
        (generator.normal(0, 0.05, shape), generator.uniform(0, 0.5, shape[1]))
        for shape in ((516, 8), (8, 129))
    ]
    (tmp_path / "speech.wts").write_bytes(wts_bytes(layers))
    write_norm(tmp_path / "norm", [19] * 129, [0.5] * 129)
    return layers


@pytest.mark.parametrize(("target", "count"), [("plain", 1000), ("mask", 1), ("mask", 530000)])
def test_enhance_follows_the_formulas(run, tmp_path, model, device, target, count):
    samples = noise(count)
    files.write_wav(tmp_path / "in.wav", samples)
    flags = ("--norm", "norm", "--omit", "0.1,0.2", "--offset", 2, "--target", target)
    run("enhance", "in.wav", "out.wav", *flags, "--device", device)

    x = files.spectrum(np.pad(samples, (0, max(-count % 128, 256 - count))), 256)
    frames = (np.log(abs(x) ** 2) - 19) * 0.5
    inputs = files.windows(np.pad(frames, ((2, 0), (0, 0)), "edge"), 3, frames[:6].mean(0))
    y = files.layer_inputs(model, np.array(inputs), (0.1, 0.2))[-1]
    gains = y.clip(0, 1) if target == "mask" else np.exp((y / 0.5 + 19) / 2) / abs(x)
    expected = np.trunc(files.overlap_add(x * gains)[:count])
    actual, rate = read_wav(tmp_path / "out.wav")
    assert rate == 8000 and abs(actual - expected).max() <= 1
    assert np.mean(actual == expected) > 0.98


def test_float_and_stereo_files_and_silence(run, tmp_path, model):
    samples = noise(2000)
    files.write_wav(tmp_path / "in/mono.wav", samples)
    files.write_wav(tmp_path / "in/stereo.wav", np.c_[samples + 9, samples - 9])
    files.write_wav(tmp_path / "in/silent.wav", 0 * samples)
    wavfile.write(tmp_path / "in/float.wav", 8000, (samples / 32768).astype(np.float32))
    whole, unknown = (tmp_path / "in/mono.wav").read_bytes(), b"\xff" * 4
    (tmp_path / "in/piped.wav").write_bytes(b"RIFF" + unknown + whole[8:40] + unknown + whole[44:])
    run("enhance", "--norm", "norm", "in", "out")
    results = {path.stem: read_wav(path)[0].tolist() for path in (tmp_path / "out").iterdir()}
    assert results["mono"] == results["stereo"] == results["float"] != results["silent"]
    assert results["piped"] == results["mono"] and not any(results["silent"])


def test_enhance_keeps_another_rate_and_its_timing(speech, tmp_path, model):
    (tmp_path / "speech.wts").write_bytes(wts_bytes([(np.zeros((258, 129)), np.ones(129))]))
    samples = voice(30001, 300, 44100)
    files.write_wav(tmp_path / "in.wav", samples, 44100)
    result = speech("enhance", "in.wav", "out.wav", "--norm=norm", "--target=mask", cwd=tmp_path)
    assert "in.wav: enhanced at the network's 8000 Hz" in result.stderr
    actual, rate = read_wav(tmp_path / "out.wav")
    assert rate == 44100 and si_sdr(samples, actual) > 40


@pytest.mark.parametrize("target", ["plain", "mask"])
def test_from_wavs_to_a_cleaner_wav_in_a_folder_that_has_moved(run, speech, tmp_path, target):
    for pitch in range(180, 230, 10):
        files.write_wav(
            tmp_path / f"voices/{pitch}.wav", voice(8000, pitch) + noise(8000, pitch, 50)
        )
    files.write_wav(tmp_path / "hiss.wav", noise(40000))
    run("mix", "--clean=voices", "--noise=hiss.wav", "--snr=0", "--copies=8", "--out=.")
    run("pack", "--noisy", "noisy", "--clean", "clean", "--out", "a", "--target", target)
    keys = (
        "fea_file=a/noisy.pfile targ_file=a/target.pfile norm_file=a/noisy.norm gpu_used=0 "
        "outwts_file=a/speech.wts train_sent_range=0-39 layersizes=258,64,129 fea_dim=129 "
        "fea_context=1 targ_offset=0 bunchsize=8 lrate=0.03 dropoutflag=1 hid_omit=0.1"
    )
    for start in ["", *["a/speech.wts"] * 19]:
        run(*keys.split(), f"initwts_file={start}")
    clean = voice(8000, 205)
    noisy = clean + noise(8000, 5, clean.std())
    files.write_wav(tmp_path / "noisy.wav", noisy)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert speech("enhance", "../noisy.wav", "clean.wav", cwd=moved).returncode == 0
    assert si_sdr(clean, read_wav(moved / "clean.wav")[0]) > si_sdr(clean, noisy) + 3


def test_floats_on_the_int16_scale_give_the_result_of_their_integers(speech, tmp_path, model):
    samples = noise(4000)
    files.write_wav(tmp_path / "integers.wav", samples)
    for name, scale in {"floats": 1, "loud": 1 / 400}.items():
        wavfile.write(tmp_path / f"{name}.wav", 8000, np.float32(scale * samples))
    notes = {}
    for name in ("integers", "floats", "loud"):
        words = (f"{name}.wav", f"{name}_out.wav", "--norm=norm", "--target=mask")
        result = speech("enhance", *words, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        notes[name] = result.stderr
    outputs = [(tmp_path / f"{name}_out.wav").read_bytes() for name in ("integers", "floats")]
    assert outputs[0] == outputs[1]
    assert "floats.wav: its floats reach" in notes["floats"]
    assert "int16" not in notes["integers"] + notes["loud"]
    assert "samples are clipped" in notes["loud"]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("enhance a.wav o.wav", "speech.wts.txt: does not exist, so give --norm"),
        ("enhance a.wav ./a.wav --norm norm", "would overwrite an input"),
        ("enhance a.wav ./speech.wts.txt --norm norm", "would overwrite an input"),
        ("enhance cut.wav o.wav --norm norm", "cut.wav: is cut short"),
        ("pack --noisy cd.wav --clean cd.wav --out o", "cd.wav: is at 44100 Hz"),
        ("pack --noisy a.wav --clean wide.wav --out o", "wide.wav: is at 16000 Hz"),
        ("enhance norm o.wav --norm norm", "norm: cannot be read as sound"),
        ("enhance empty.wav o.wav --norm norm", "empty.wav: has no samples"),
        ("enhance nan.wav o.wav --norm norm", "nan.wav: sample 1 is"),
        ("mix --clean zero.wav --noise a.wav --snr 0 --out o", "zero.wav: is silent"),
        ("mix --clean a.wav a.wav --noise a.wav --snr 0 --out o", "another input has this name"),
        ("mix --clean a.wav --noise a.wav --snr 0 --out .", "clean: is not empty"),
        ("pack --noisy a.wav --clean zero.wav --out o", "zero.wav: has 100 samples"),
        ("pack --noisy zero.wav --clean zero.wav --out o", "shorter than one frame"),
        ("pack --noisy a.wav --clean clean --out o", "clean/a.wav: does not exist"),
    ],
)
def test_refusals(speech, tmp_path, model, line, phrase):
    for name, rate in {"a": 8000, "clean/b": 8000, "wide": 16000, "cd": 44100}.items():
        files.write_wav(tmp_path / f"{name}.wav", noise(1000), rate)
    files.write_wav(tmp_path / "zero.wav", np.zeros(100))
    files.write_wav(tmp_path / "empty.wav", np.zeros(0))
    wavfile.write(tmp_path / "nan.wav", 8000, np.float32([0, np.nan]))
    (tmp_path / "cut.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:1000])
    before = set(tmp_path.rglob("*"))
    assert_refused(speech(*line.split(), cwd=tmp_path), phrase)
    assert set(tmp_path.rglob("*")) == before
