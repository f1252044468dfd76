"""Train a speech enhancer with onecu-speech, and score it on other speakers and unused noise."""

import argparse
import re
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pystoi import stoi

from bench.program import Program
from reference.command import InputError, run

CONTEXT = 11
Samples = NDArray[np.float64]


def read_wav(path: Path) -> tuple[Samples, int]:
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.astype(np.float64), file.getframerate()


def si_sdr(clean: Samples, estimate: Samples) -> float:
    """The scale-invariant signal-to-distortion ratio, in dB."""
    clean, estimate = clean - clean.mean(), estimate - estimate.mean()
    signal = clean * (estimate @ clean) / (clean @ clean)
    return float(10 * np.log10((signal @ signal) / np.sum((estimate - signal) ** 2)))


def train(
    speech: Program, clean: list[Path], noise_part: str, work: Path, options: argparse.Namespace
) -> Path:
    """BPtrain's recipe, for fewer epochs. Returns the last weights."""
    mixed, packed = work / "train", work / "packed"
    speech.run(
        *("mix", "--clean", *clean, "--noise", options.data / "noise", "--noise-part", noise_part),
        *("--snr", "-5,0,5,10", "--copies", options.copies, "--gain", 10, "--out", mixed),
        *("--speed", options.speed, "--tilt", options.tilt),
    )
    sizes = speech.run(
        *("pack", "--noisy", mixed / "noisy", "--clean", mixed / "clean"),
        *("--target", options.target, "--out", packed),
    )
    sentences, _, bins = map(int, re.findall(r"\d+", sizes))
    layers = f"{bins * (CONTEXT + 1)},{options.hidden},{bins}"
    speech.run("init", "--sizes", layers, "--out", work / "mlp.0.wts")
    for epoch in range(1, options.epochs + 1):
        keys = {
            "fea_file": packed / "noisy.pfile",
            "targ_file": packed / "target.pfile",
            "norm_file": packed / "noisy.norm",
            "initwts_file": work / f"mlp.{epoch - 1}.wts",
            "outwts_file": work / f"mlp.{epoch}.wts",
            "train_sent_range": f"0-{sentences - 1}",
            "layersizes": layers,
            "fea_dim": bins,
            "fea_context": CONTEXT,
            "targ_offset": CONTEXT // 2,
            "traincache": 1024000,
            "bunchsize": 128,
            "lrate": options.rate,
            "momentum": min(0.5 + 0.04 * (epoch - 1), 0.9),
            "dropoutflag": 1,
            "visible_omit": 0.1,
            "hid_omit": 0.2,
            "init_randem_seed": 27863875 + 345 * (epoch - 1),
        }
        log = speech.run(*(f"{key}={value}" for key, value in keys.items())).splitlines()
        print(f"epoch {epoch}: {log[0]}; {log[-1]}", file=sys.stderr)
    return work / f"mlp.{options.epochs}.wts"


def print_scores(mixed: Path, enhanced: Path) -> None:
    groups: dict[str, list[list[float]]] = {}
    for path in sorted(enhanced.iterdir()):
        clean, rate = read_wav(mixed / "clean" / path.name)
        pair = [read_wav(mixed / "noisy" / path.name)[0], read_wav(path)[0]]
        row = [si_sdr(clean, sound) for sound in pair]
        row += [stoi(clean, sound, rate) for sound in pair]
        noise = path.stem.rpartition("+")[2].rsplit("_", 2)[0]
        for group in (noise, "all"):
            groups.setdefault(group, []).append(row)
    print("| Noise, at 0 dB | Mixtures | SI-SDR, dB | Gain | STOI |\n|---|---:|---:|---:|---:|")
    for group in sorted(groups, key=lambda name: name == "all"):
        sdr, new_sdr, old_stoi, new_stoi = np.mean(groups[group], axis=0)
        print(
            f"| {group} | {len(groups[group])} | {sdr:.2f} to {new_sdr:.2f} "
            f"| {new_sdr - sdr:.2f} | {old_stoi:.3f} to {new_stoi:.3f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds clean/, clean_heldout/ and noise/")
    parser.add_argument("--program", type=Path, default=Path("build/onecu-speech"))
    parser.add_argument("--target", choices=["mask", "plain"], default="mask")
    parser.add_argument("--hidden", default="2048,2048,2048")
    parser.add_argument("--rate", type=float, default=1)
    parser.add_argument("--speed", type=float, default=0.5)
    parser.add_argument("--tilt", type=float, default=0.9)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--copies", type=int, default=6, help="of each training mixture")
    parser.add_argument(
        "--validate",
        metavar="PREFIX",
        help="for choosing a recipe: score clean/PREFIX*, and touch no held-out speaker or noise",
    )
    options = parser.parse_args()
    clean = sorted((options.data / "clean").glob("*.wav"))
    scored = sorted((options.data / "clean_heldout").glob("*.wav"))
    training_noise, scored_noise, copies = "0,0.75", "0.75,1", 5
    if options.validate:
        scored = [path for path in clean if path.name.startswith(options.validate)]
        clean = [path for path in clean if path not in scored]
        training_noise, scored_noise, copies = "0,0.55", "0.55,0.75", 1
    if not clean or not scored:
        raise InputError(f"{options.data}: has no WAVs to train on, or none to score")

    speech = Program(options.program)
    with tempfile.TemporaryDirectory() as folder:
        work, start = Path(folder), time.perf_counter()
        weights = train(speech, clean, training_noise, work, options)
        print(f"{options.target}: mixed, packed and trained in {time.perf_counter() - start:.0f} s")
        speech.run(
            *("mix", "--clean", *scored, "--noise", options.data / "noise", "--snr", 0),
            *("--noise-part", scored_noise, "--copies", copies, "--out", work / "scored"),
        )
        speech.run("enhance", work / "scored/noisy", work / "enhanced", "--weights", weights)
        print_scores(work / "scored", work / "enhanced")


if __name__ == "__main__":
    run(main)
