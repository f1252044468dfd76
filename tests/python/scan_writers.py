"""Writers of each format of scan that share no code with the package's readers.

Each takes a path and float32 [points, 4]: x, y, z and a whole-numbered intensity.
"""

import struct
from functools import partial

import numpy as np

FIELDS = ("x", "y", "z", "intensity")
STRUCT_CODES = {"char": "b", "uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}


def ply_bytes(encoding, elements):
    """`elements` maps a name to (properties, records), where a property is as in the header."""
    header, body = f"ply\nformat {encoding} 1.0\ncomment end_header comes below\n", b""
    for name, (properties, records) in elements.items():
        header += f"element {name} {len(records)}\n"
        header += "".join(f"property {words}\n" for words in properties)
        for record in records:
            codes, values = "", []
            for words, value in zip(map(str.split, properties), record, strict=True):
                if words[0] == "list":
                    codes += STRUCT_CODES[words[1]] + STRUCT_CODES[words[2]] * len(value)
                    values += [len(value), *value]
                else:
                    codes += STRUCT_CODES[words[0]]
                    values.append(value)
            if encoding == "ascii":
                body += " ".join(map(str, values)).encode() + b"\n"
            else:
                body += struct.pack((">" if "big" in encoding else "<") + codes, *values)
    return f"{header}end_header\n".encode() + body


def write_ply(path, cloud, encoding, with_lists=False):
    properties = ["ushort intensity", "float z", "double y", "float x"]
    records = [[int(i), z, y, x] for x, y, z, i in cloud.tolist()]
    if with_lists:
        properties.insert(0, "list uchar int views")
        records = [[[7] * (index % 3), *record] for index, record in enumerate(records)]
    camera = (["float view_px"], [[0.0]])
    elements = {
        "sensor": camera,
        "vertex": (properties, records),
        "face": ([], []),
        "camera": camera,
    }
    path.write_bytes(ply_bytes(encoding, elements))


def write_pcd(path, cloud, encoding):
    from pypcd4 import Encoding, PointCloud

    types = (np.uint16, np.float32, np.float64, np.float32)
    PointCloud.from_points(cloud[:, ::-1], FIELDS[::-1], types).save(path, Encoding(encoding))


def write_las(path, cloud, point_format):
    import laspy

    las = laspy.create(point_format=point_format)
    las.header.scales = np.full(3, 2.0**-10)
    las.x, las.y, las.z = cloud.T[:3].astype(np.float64)
    las.intensity = cloud[:, 3].astype(np.uint16)
    las.write(path)


def write_e57(path, cloud):
    """Two scans, of which the second has a pose: half a turn about z, and a shift."""
    import pye57

    first, second = np.array_split(cloud.astype(np.float64), 2)
    names = ("cartesianX", "cartesianY", "cartesianZ", "intensity")
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(dict(zip(names, first.T, strict=True)))
        if len(second):
            local = (second - [8, 0, 0, 0]) * [-1, -1, 1, 1]
            pose = {"rotation": np.array([0.0, 0, 0, 1]), "translation": np.array([8.0, 0, 0])}
            file.write_scan_raw(dict(zip(names, local.T, strict=True)), **pose)


def write_with_trimesh(path, cloud, **options):
    import trimesh

    trimesh.PointCloud(cloud[:, :3]).export(path, **options)


WRITERS = {
    **{
        f"{encoding}{'-lists' * lists}.ply": partial(write_ply, encoding=encoding, with_lists=lists)
        for encoding in ("ascii", "binary_little_endian", "binary_big_endian")
        for lists in (False, True)
    },
    **{
        f"{encoding}.pcd": partial(write_pcd, encoding=encoding)
        for encoding in ("ascii", "binary", "binary_compressed")
    },
    **{
        f"format{number}.{suffix}": partial(write_las, point_format=number)
        for number in (1, 7)
        for suffix in ("las", "laz")
    },
    "two_scans.e57": write_e57,
    "plain.npy": lambda path, cloud: np.save(path, np.asfortranarray(cloud, ">f8")),
    "records.npy": lambda path, cloud: np.save(path, np.rec.fromarrays(cloud.T, names=FIELDS)),
    "one.npz": lambda path, cloud: np.savez(path, cloud),
    "points.npz": lambda path, c: np.savez_compressed(path, intensity=c[:, 3], points=c[:, :3]),
    "axes.npz": lambda path, cloud: np.savez(path, **dict(zip(FIELDS, cloud.T, strict=True))),
    "kitti.bin": lambda path, cloud: cloud.tofile(path),
    "sweep.pcd.bin": lambda path, c: np.c_[c, np.arange(len(c)) % 32].astype("<f4").tofile(path),
    "savetxt.txt": lambda path, cloud: np.savetxt(path, cloud, header=" ".join(FIELDS)),
    "savetxt.pts": lambda path, c: np.savetxt(path, c, header=str(len(c)), comments=""),
}
XYZ_WRITERS = {
    "trimesh.ply": write_with_trimesh,
    "trimesh-text.ply": partial(write_with_trimesh, encoding="ascii"),
    "trimesh.obj": partial(write_with_trimesh, digits=10),
    "trimesh.glb": write_with_trimesh,
}
