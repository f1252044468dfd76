"""What a SeetaFace model and its alignment compute, in PyTorch and in the input's precision."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from reference.seeta_file import Model, Net

MEAN_FACE = [
    (89.3095, 72.9025),
    (169.3095, 72.9025),
    (127.8949, 127.0441),
    (96.8796, 184.8907),
    (159.1065, 184.7601),
]


def linear_weights(places: Tensor, size: int) -> Tensor:
    """[places, size]: each source pixel's share along one axis."""
    shares = (1 - (places[:, None] - torch.arange(size).to(places)).abs()).clamp(min=0)
    return shares * ((places >= 0) & (places < size - 1))[:, None]


def bicubic_weights(places: Tensor, size: int, widening: float) -> Tensor:
    reach = math.ceil(2 * widening)
    taps = torch.arange(-reach, size + reach + 1, device=places.device)
    d = (places[:, None] - taps).abs() / widening
    near, far = 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2
    keys = torch.where(d <= 1, near, far * (d < 2))
    shares = keys.new_zeros(len(places), size).index_add(1, taps.clamp(0, size - 1), keys)
    inside = (places >= 0) & (places < size)
    return torch.where(inside[:, None], shares / shares.sum(1, keepdim=True), 0)


def warp(image: Tensor, transform: Tensor, size: tuple[int, int], sampling: str) -> Tensor:
    """`image` is [channels, height, width]."""
    y, x = torch.cartesian_prod(*map(torch.arange, size)).T.to(image)
    u, v = transform.reshape(2, 3) @ torch.stack([x, y, torch.ones_like(x)])
    _, height, width = image.shape
    if sampling == "linear":
        rows, columns = linear_weights(v, height), linear_weights(u, width)
    else:
        widening = max(1.0, float(transform.flatten()[:2].norm()))
        rows, columns = bicubic_weights(v, height, widening), bicubic_weights(u, width, widening)
    return ((rows @ image) * columns).sum(2).reshape(-1, *size)


def align(picture: Tensor, landmarks: Tensor, size: tuple[int, int]) -> Tensor:
    """`landmarks` is [5, 2]. The mean face's x goes with the height, as in SeetaFace."""
    x, y = (torch.tensor(MEAN_FACE, dtype=torch.float64) * torch.tensor(size) / 256).T
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    system = torch.cat([torch.stack([x, -y, one, zero], 1), torch.stack([y, x, zero, one], 1)])
    a, b, c, d = torch.linalg.pinv(system) @ landmarks.double().T.flatten()
    return warp(picture, torch.stack([a, -b, c, b, a, d]).float().to(picture), size, "linear")


def max_pool(x: Tensor, window: int, stride: int) -> Tensor:
    below, right = (-(size - window) % stride for size in x.shape[2:])
    return functional.max_pool2d(functional.pad(x, (0, right, 0, below)), window, stride).relu()


def norm_statistics(net: Net) -> tuple[Tensor, Tensor]:
    """A Bn's mean and deviation."""
    mean, variance, count = (blob.double() for blob in net.blobs)
    total, epsilon = float(count.flatten()[0]), net.params["epsilon"]
    factor = 1 / total if total > 0 else float(total < 0)
    return factor * mean, (factor * variance + (epsilon if total else max(epsilon, 1e-5))).sqrt()


def run_layer(net: Net, x: Tensor, *others: Tensor) -> Tensor:
    params, blobs = net.params, [blob.to(x) for blob in net.blobs]
    match net.op:
        case "Conv":
            return functional.conv2d(x, blobs[0], stride=params["stride"])
        case "InnerProduct":
            return functional.linear(x.flatten(1), blobs[0].flatten(1))[:, :, None, None]
        case "Pad":
            return functional.pad(x, [params["pad"]] * 4)
        case "MaxPooling":
            return max_pool(x, params["kernel_size"], params["stride"])
        case "BiasAdder" | "BAIS_ADDER":
            return x + blobs[0]
        case "Bn":
            mean, deviation = norm_statistics(net)
            return (x - mean.to(x)) / deviation.to(x)
        case "SCALE":
            return torch.mul(x, params["scale"])
        case "CLOSE":
            return x.clamp(max=params["upper"]).clamp(min=params["lower"])
    size = params["new_height"], params["new_width"]
    pairs = zip(x, others[0], strict=True)
    return torch.stack([warp(image, theta, size, params["type"]) for image, theta in pairs])


def run_net(net: Net, inputs: list[Tensor]) -> list[Tensor]:
    if net.type != "Common":
        return [run_layer(net, *inputs)]
    values, links = {-1: inputs}, iter(net.links)
    for number, child in enumerate(net.children):
        own = [next(links) for _ in range(child.inputs)]
        values[number] = run_net(child, [values[source][index] for source, index in own])
    return [values[source][index] for source, index in links]


def features(model: Model, crops: Tensor) -> Tensor:
    """`crops` is [faces, channels, height, width], from 0 to 255, in BGR order."""
    return run_net(model.net, [crops])[0].flatten(1)
