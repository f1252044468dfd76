"""Tiles to label, and models whose right answers are known."""

import laspy
import numpy as np

SURVEY_ORIGIN = np.array([652_000, 6_861_000, 120])
PLAIN = {"frame": "block", "block": 20, "points": 256, "codes": [2, 6], "fields": ["x", "y", "z"]}


class Rule:
    """A model whose class for each point is `decide(clouds)`, with the probability 0.9."""

    def __init__(self, decide, channels=3, classes=2):
        self.decide, self.channels, self.classes, self.seen = decide, channels, classes, []

    def predict(self, clouds, **options):
        self.seen.append(clouds)
        chosen = np.asarray(self.decide(clouds, **options), int)[..., None]
        rest = 0.1 / (self.classes - 1)
        return np.log(np.where(chosen == np.arange(self.classes), 0.9, rest).astype(np.float32))


def by_height():
    return Rule(lambda clouds: clouds[..., 2] > 2)


def by_last_bits():
    """Its answers change with the smallest change of a cloud, or of the cloud's order."""
    return Rule(lambda clouds: np.cumsum(clouds.view(np.uint32).sum(2), axis=1) % 7 < 3)


def town(count=3000, size=(60, 40), seed=0):
    """Positions in whole centimetres, and codes: flat ground (2), and a fifth 5 m above it (6)."""
    rng = np.random.default_rng(seed)
    is_roof = rng.random(count) < 0.2
    position = np.column_stack([rng.uniform(0, size, (count, 2)), 5.0 * is_roof])
    return position.round(2), np.where(is_roof, 6, 2)


def las_of(position, codes=None, point_format=6, version="1.4", origin=SURVEY_ORIGIN):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.01), np.array(origin, float)
    las = laspy.LasData(header)
    las.x, las.y, las.z = (position + origin).T
    if codes is not None:
        las.classification = codes
    return las


def write_ply(path, fields, encoding="binary_little_endian", faces=()):
    names = {"f4": "float", "f8": "double", "u1": "uchar", "i4": "int"}
    count, order = len(fields["x"]), ">" if "big" in encoding else "<"
    lines = ["ply", f"format {encoding} 1.0", "comment from a test", f"element vertex {count}"]
    lines += [f"property {names[values.dtype.str[1:]]} {name}" for name, values in fields.items()]
    lines += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    if encoding == "ascii":
        rows = [*zip(*fields.values(), strict=True), *((3, *face) for face in faces)]
        body = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    else:
        types = [(name, values.dtype.newbyteorder(order)) for name, values in fields.items()]
        body = np.rec.fromarrays(list(fields.values()), dtype=types).tobytes()
        body += b"".join(b"\3" + np.array(face, f"{order}i4").tobytes() for face in faces)
    path.write_bytes("\n".join([*lines, ""]).encode() + body)
    return path
