"""The speech trainer's formats and formulas, written again in NumPy, and a corpus to train on."""

import wave

import numpy as np

from reference.mlp import Rand48
from reference.speech_files import write_norm, write_pfile


def read_pfile(path, count, width):
    data = path.read_bytes()
    index = np.frombuffer(data[-4 * (count + 1) :], ">i4")
    rows = np.frombuffer(data, ">f4", index[-1] * (2 + width), 32768).reshape(-1, 2 + width)
    return np.split(rows[:, 2:], index[1:-1])


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def write_wav(path, samples, rate=8000):
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def spectrum(samples, size):
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2]
    return np.fft.rfft(frames * np.hamming(size))


def overlap_add(values):
    hop = values.shape[1] - 1
    window = np.hamming(2 * hop)
    samples, weights = np.zeros((2, (len(values) + 1) * hop))
    for t, frame in enumerate(np.fft.irfft(values)):
        samples[t * hop : (t + 2) * hop] += frame * window
        weights[t * hop : (t + 2) * hop] += window**2
    return samples / weights


def windows(frames, context, noise):
    count = len(frames) - context + 1
    return [np.concatenate([*frames[t : t + context], noise]) for t in range(count)]


def layer_inputs(layers, x, omit=(0, 0)):
    """Each layer's input, then the output."""
    values = [x]
    for i, (weights, biases) in enumerate(layers):
        y = values[-1] @ weights * (1 - omit[min(i, 1)]) + biases
        values.append(np.maximum(y, 0) if i + 1 < len(layers) else y)
    return values


class Corpus:
    """Random sentences, some shorter than a window or a noise estimate, and keys for them."""

    def __init__(self, folder):
        generator = np.random.default_rng(0)
        lengths = [40, 2, 4, 61, 0, 33, 19, 9]
        self.features = [generator.normal(3, 2, (n, 5)).astype(np.float32) for n in lengths]
        self.targets = [generator.normal(0, 1, (n, 4)).astype(np.float32) for n in lengths]
        self.means, self.multipliers = generator.normal(3, 1, 5), generator.uniform(0.4, 0.6, 5)
        self.keys = {
            "fea_file": folder / "fea.pfile",
            "targ_file": folder / "targ.pfile",
            "norm_file": folder / "fea.norm",
            "initwts_file": "",
            "outwts_file": folder / "mlp.wts",
            "log_file": folder / "mlp.log",
            "train_sent_range": "0-5",
            "cv_sent_range": "6-7",
            "numlayers": 4,
            "layersizes": "20,17,9,4",
            "fea_dim": 5,
            "fea_context": 3,
            "targ_offset": 1,
            "traincache": 50,
            "bunchsize": 7,
            "lrate": 1,
            "momentum": 0.6,
            "weightcost": 0.01,
            "dropoutflag": 0,
            "visible_omit": 0.1,
            "hid_omit": 0.2,
            "init_randem_seed": 27863875,
        }
        self.out = self.keys["outwts_file"]
        write_pfile(self.keys["fea_file"], self.features)
        write_pfile(self.keys["targ_file"], self.targets)
        write_norm(self.keys["norm_file"], self.means, self.multipliers)

    def words(self, **changes):
        return [f"{key}={value}" for key, value in (self.keys | changes).items()]

    def samples(self, first, last):
        inputs, targets = [], []
        for i in range(first, last + 1):
            frames = (self.features[i] - self.means) * self.multipliers
            if len(frames) >= 3:
                inputs += windows(frames, 3, frames[:6].mean(0))
                targets += list(self.targets[i][1:-1])
        return np.array(inputs), np.array(targets)

    def expected_layers(self):
        """An epoch by BPtrain's rules, in float64."""
        random, n, m = Rand48(27863875), 7, 0.6
        shapes = [((a, b), (b,)) for a, b in ((20, 17), (17, 9), (9, 4))]
        layers = [[0.2 * random.fractions(*shape) - 0.1 for shape in pair] for pair in shapes]
        deltas = [[0, 0] for _ in layers]
        inputs, targets = self.samples(0, 5)
        chunks = np.split(np.arange(len(inputs)), range(50, len(inputs), 50))
        for chunk in [chunks[i] for i in random.permutation(len(chunks))]:
            order = chunk[np.argsort(random.permutation(len(chunk)))]
            for rows in order[: len(order) // n * n].reshape(-1, n):
                values = layer_inputs(layers, inputs[rows])
                dy = 2 * (values.pop() - targets[rows]) / n
                for layer, delta, x in zip(layers[::-1], deltas[::-1], values[::-1], strict=True):
                    steps = (x.T @ dy / n + 0.01 * layer[0], dy.sum(0) / n)
                    dy = dy @ layer[0].T * (x > 0)
                    for k in (0, 1):
                        delta[k] = m * delta[k] - (1 - m) * steps[k]
                        layer[k] = layer[k] + delta[k]
        return layers

    def expected_error(self, layers, omit=(0, 0)):
        inputs, targets = self.samples(6, 7)
        return np.sum((layer_inputs(layers, inputs, omit)[-1] - targets) ** 2) / len(inputs)
