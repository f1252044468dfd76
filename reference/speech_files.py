"""BPtrain's pfiles, norm files and .wts files, apart from onecu-speech's own readers."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]  # [inputs, outputs] and [outputs].


def write_pfile(
    path: Path, sentences: Sequence[np.ndarray], labels: int = 0, index: bool = True
) -> None:
    frames, width = sum(map(len, sentences)), sentences[0].shape[1]
    columns = 2 + width + labels
    lines = [
        "-pfile_header version 0 size 32768",
        f"-num_sentences {len(sentences)}",
        f"-num_frames {frames}",
        "-first_feature_column 2",
        f"-num_features {width}",
        f"-first_label_column {2 + width}",
        f"-num_labels {labels}",
        f"-format dd{'f' * width}{'d' * labels}",
        f"-data size {frames * columns} offset 0 ndim 2 nrow {frames} ncol {columns}",
        *[f"-sent_table_data size {len(sentences) + 1} offset {frames * columns} ndim 1"] * index,
        "-end\n",
    ]
    header = "\n".join(lines).encode().ljust(32768, b"\0")
    rows = b"".join(
        struct.pack(f">2i{width}f{labels}i", number, frame, *values, *[7] * labels)
        for number, sentence in enumerate(sentences)
        for frame, values in enumerate(sentence)
    )
    totals = np.cumsum([0, *map(len, sentences)]).astype(">i4")
    path.write_bytes(header + rows + totals.tobytes() * index)


def write_norm(path: Path, means: np.ndarray, multipliers: np.ndarray) -> None:
    title = f"vec {len(means)}"
    path.write_text("\n".join(map(str, [title, *means, title, *multipliers])) + "\n")


def wts_bytes(layers: Sequence[Layer]) -> bytes:
    data = b""
    for i, (weights, biases) in enumerate(layers, 1):
        for name, matrix in ((f"weights{i}{i + 1}", weights), (f"bias{i + 1}", biases[:, None])):
            data += struct.pack("<5i", 10, *matrix.shape[::-1], 0, len(name) + 1)
            data += name.encode() + b"\0" + matrix.astype("<f4").tobytes()
    return data


def read_wts(path: Path) -> list[Layer]:
    data, matrices = path.read_bytes(), []
    while data:
        _, rows, columns, _, name = struct.unpack_from("<5i", data)
        matrices.append(np.frombuffer(data, "<f4", rows * columns, 20 + name).reshape(-1, rows))
        data = data[20 + name + 4 * rows * columns :]
    return [(w, b[:, 0]) for w, b in zip(matrices[::2], matrices[1::2], strict=True)]
