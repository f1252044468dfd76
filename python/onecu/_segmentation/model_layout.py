"""A model's layout: the one that it remembers, or one from the user's settings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onecu._errors import note
from onecu._formats.scan import COLOURS, NORMALS, XYZ, split_names
from onecu._model import Model
from onecu._native import Error
from onecu._segmentation.datasets import S3DIS_CLASSES, SHAPENET_CLASSES, SHAPENET_PARTS
from onecu._segmentation.layout import SETTING, Layout
from onecu._segmentation.points import with_position
from onecu._segmentation.predictor import PointModel
from onecu_files.errors import as_utf8

SETTINGS = ("frame", "block", "points", "fields", "subtract", "divide", "codes", "class_names")
S3DIS_CHANNELS = 9


def _published_layout(
    name: object, channels: int, classes: int, with_categories: bool, settings: dict[str, Any]
) -> Layout:
    """`settings` are entries of a Layout, and outrank the defaults of the frame."""
    frame = settings.get("frame")
    if not frame and not settings.keys() & {"fields", "subtract", "divide"}:
        if with_categories:
            frame = "shape"
        elif channels == S3DIS_CHANNELS:
            frame = "room"
            note(f"{name}: took it for a model of S3DIS rooms; --frame chooses otherwise")
    if not frame:
        raise Error(
            f"{name}: does not remember how its inputs were made; say so with --frame, --block, "
            "--fields, --subtract and --divide"
        )

    usual = {3: (), 4: ("intensity",), 6: NORMALS if frame == "shape" else COLOURS}
    count = channels - 3 * (frame == "room")
    if "fields" not in settings and count not in usual:
        raise Error(f"{name}: takes {channels} channels; name them with --fields")
    fields = settings.get("fields") or [*XYZ, *usual[count]]
    is_s3dis = frame == "room" and classes == len(S3DIS_CLASSES)
    codes = settings.get("codes", list(range(classes)))
    names = list(S3DIS_CLASSES) if is_s3dis else [f"class {code}" for code in codes]
    categories = {"shape": codes} if with_categories else {}
    if with_categories and codes == list(range(SHAPENET_CLASSES)):
        categories = SHAPENET_PARTS
        names = [f"{kind} {code}" for kind, parts in categories.items() for code in parts]
    defaults = {
        "frame": frame,
        "block": 1.0 if frame == "room" else None,
        "points": 2048 if frame == "shape" else 4096,
        "fields": fields,
        "subtract": [0.0] * len(fields),
        "divide": [255.0 if frame == "room" and field in COLOURS else 1.0 for field in fields],
        "codes": codes,
        "class_names": names,
        "categories": categories,
    }
    return Layout(**defaults | settings)


def _changed(layout: Layout, settings: dict[str, Any]) -> Layout:
    changed = replace(layout, **settings)
    codes = dict(zip(layout.codes, changed.codes, strict=False))
    categories = {
        kind: [codes[part] for part in parts] for kind, parts in layout.categories.items()
    }
    return replace(changed, categories=categories)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are set, in the types of a Layout."""
    if unknown := settings.keys() - set(SETTINGS):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given.keys() & {"subtract", "divide", "codes"}:
        given[key] = np.ravel(given[key]).tolist()
    if "fields" in given:
        given["fields"] = with_position(split_names(given["fields"]))
    if "class_names" in given:
        given["class_names"] = [*map(as_utf8, given["class_names"])]
    return given


def category_count(model: PointModel, name: object) -> int:
    """The width of a part model's one-hot input, or 0. It refuses any model but a segmenter."""
    if not isinstance(model, Model):
        return getattr(model, "categories", 0)
    if not model.per_point:
        raise Error(f"{name}: gives one answer for a whole cloud, not for each point; see predict")
    shapes = model._native.input_shapes
    if len(shapes) > 1 or model.channels < 3 or model.classes < 2:
        raise Error(
            f"{name}: must take points and at most a category, and give two classes or more"
        )
    return math.prod(shapes[0]) if shapes else 0


def remembered_layout(model: PointModel, name: object) -> Layout | None:
    settings = model._checkpoint.metadata.settings if isinstance(model, Model) else {}
    return Layout.from_text(settings[SETTING], name) if SETTING in settings else None


def layout_of(model: PointModel, name: object, settings: dict[str, Any]) -> Layout:
    """`name` names the model in errors, and `settings` has keys of SETTINGS."""
    given, categories = _given(settings), category_count(model, name)
    for key in given.keys() & {"codes", "class_names"}:
        if len(given[key]) != model.classes:
            count = f"{len(given[key])} {key.replace('_', ' ')}"
            raise Error(f"{name}: has {model.classes} classes, and {count} are given")
    if layout := remembered_layout(model, name):
        layout = _changed(layout, given)
    else:
        if names := getattr(model, "class_names", None):
            given.setdefault("class_names", names)
        layout = _published_layout(name, model.channels, model.classes, categories > 0, given)
    if (layout.channels, len(layout.codes)) != (model.channels, model.classes):
        raise Error(
            f"{name}: has {model.channels} channels and {model.classes} classes, and its fields "
            f"and codes give {layout.channels} and {len(layout.codes)}"
        )
    return layout
