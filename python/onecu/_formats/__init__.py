"""A reader for each format of scan. Each gives a `Scan`, and imports its library on first use.

A reader raises ValueError with the cause, and its caller adds the file's name.
"""

from collections.abc import Callable
from pathlib import Path

from onecu._formats.arrays import read_bin, read_npy, read_npz
from onecu._formats.e57 import read_e57
from onecu._formats.las import read_las
from onecu._formats.meshes import read_glb, read_obj, read_off, read_stl
from onecu._formats.pcd import read_pcd
from onecu._formats.ply import read_ply
from onecu._formats.ptx import read_ptx
from onecu._formats.scan import ReadOptions, Scan
from onecu._formats.table import read_table

TABLE_SUFFIXES = (".xyz", ".csv", ".txt", ".tsv", ".pts", ".asc", ".xyzn", ".xyzrgb")
READERS: dict[str, Callable[[Path, ReadOptions], Scan]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".e57": read_e57,
    ".ptx": read_ptx,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    ".glb": read_glb,
    ".npy": read_npy,
    ".npz": read_npz,
    ".bin": read_bin,
    **dict.fromkeys(TABLE_SUFFIXES, read_table),
}
