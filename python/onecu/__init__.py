"""PointNet, fast.

The public API is the names in `__all__`, and it stays compatible. Modules whose names start with
an underscore are private.
"""

from onecu import _native, ops
from onecu._datasets import Dataset, read_dataset
from onecu._errors import Note
from onecu._loading import from_module, load
from onecu._model import Model
from onecu._native import Error
from onecu._pointnet import DEMO, PointNet
from onecu._presets import PRESETS, new_model
from onecu._scans import read_cloud
from onecu._segmentation.fit import SegmenterEpoch
from onecu._segmentation.label_tile import Segmentation
from onecu._segmentation.scores import Scores
from onecu._segmentation.segment import segment
from onecu._segmentation.training import train_segmenter
from onecu._training import Epoch, Report, evaluate, train

__version__: str = _native.version
__all__ = [
    "DEMO",
    "PRESETS",
    "Dataset",
    "Epoch",
    "Error",
    "Model",
    "Note",
    "PointNet",
    "Report",
    "Scores",
    "Segmentation",
    "SegmenterEpoch",
    "evaluate",
    "from_module",
    "load",
    "new_model",
    "ops",
    "read_cloud",
    "read_dataset",
    "segment",
    "train",
    "train_segmenter",
]
