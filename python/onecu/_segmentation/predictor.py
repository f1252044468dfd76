"""Runs any model that labels points on a batch of clouds."""

from typing import Any, Protocol

import numpy as np

from onecu._native import Error
from onecu._segmentation.layout import Layout

CPU_BATCH_POINTS, GPU_BATCH_POINTS = 1 << 15, 1 << 19


class PointModel(Protocol):
    """Gives scores [clouds, points, classes] for float32 [clouds, points, channels]."""

    @property
    def channels(self) -> int: ...

    @property
    def classes(self) -> int: ...

    def predict(self, clouds: Any, /, *arguments: Any, **options: Any) -> Any: ...


def predict_clouds(
    model: PointModel, layout: Layout, inputs: np.ndarray, categories: np.ndarray
) -> list[np.ndarray]:
    """The results of the batches into which `inputs` is split. `categories` has one a cloud."""
    on_cpu = getattr(model, "device", "cpu") == "cpu"
    batch = max((CPU_BATCH_POINTS if on_cpu else GPU_BATCH_POINTS) // layout.points, 1)
    results = []
    for first in range(0, len(inputs), batch):
        clouds = inputs[first : first + batch]
        options = {"category": categories[first : first + batch]} if layout.categories else {}
        results.append(np.asarray(model.predict(clouds, **options)))
        if results[-1].shape != (expected := (*clouds.shape[:2], len(layout.codes))):
            raise Error(
                f"the model gives {list(results[-1].shape)} for {list(clouds.shape)}, and a score "
                f"for each point and class would be {list(expected)}"
            )
    return results


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=2, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True)))


def _as_log_probabilities(scores: np.ndarray) -> np.ndarray:
    """A user's module may end in logits or in a softmax. A few points of each cloud show which."""
    sample = scores[:, :8].astype(np.float64)
    if np.allclose(np.logaddexp.reduce(sample, axis=2), 0, atol=1e-2):
        return scores
    if sample.min() >= 0 and np.allclose(sample.sum(axis=2), 1, atol=1e-2):
        return np.asarray(np.log(np.maximum(scores, 1e-30)))
    return _log_softmax(scores)


def best_classes(
    layout: Layout, results: list[np.ndarray], categories: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's likeliest output and its probability. A shape gets only its category's parts."""
    logp = _as_log_probabilities(results[0] if len(results) == 1 else np.concatenate(results))
    if layout.categories:
        allowed = np.array([np.isin(layout.codes, parts) for parts in layout.categories.values()])
        logp = _log_softmax(np.where(allowed[categories, None], logp, -np.inf))
    labels = logp.argmax(axis=2)
    best = logp.reshape(-1)[np.arange(0, logp.size, logp.shape[2]) + labels.reshape(-1)]
    if not np.isfinite(best).all():
        raise Error("the model gives NaN or infinite scores; try --precision fp32")
    return labels, np.exp(best).reshape(labels.shape)
