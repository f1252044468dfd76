"""VIPLFaceNet with random weights, laid out as the published model is thought to be."""

import torch
from torch import Tensor
from torch.nn import functional

from reference.face import run_net
from reference.seeta_file import Model, Net, chain

CROP = (3, 256, 256)
MARGIN = 14
# Outputs, then for a convolution its size, stride and padding, and whether pooling follows.
CONVOLUTIONS = [
    (48, 9, 4, 0, True),
    (128, 3, 1, 1, False),
    (128, 3, 1, 1, True),
    (256, 3, 1, 1, False),
    (192, 3, 1, 1, False),
    (192, 3, 1, 1, False),
    (128, 3, 1, 1, True),
]
DENSE = [4096, 2048]


def adder(blob: Tensor) -> Net:
    return Net("Eltwise", {"eltwise_op": "BAIS_ADDER"}, [blob])


def pooling(window: int, stride: int) -> Net:
    return Net("MaxPooling", {"kernel_size": window, "stride": stride})


def random_crops(count: int) -> Tensor:
    """Bytes [count, 3, 256, 256] that are smooth, as pictures are, with a little noise."""
    smooth = functional.interpolate(torch.rand(count, CROP[0], 9, 9), CROP[1:], mode="bilinear")
    return (240 * smooth + torch.randint(16, smooth.shape)).byte()


def random_viplfacenet(crops: Tensor) -> Model:
    """Each Bn has the statistics of `crops`, so that different pictures give different features."""
    nets = [adder(-crops.float().mean(0, keepdim=True)), Net("Pad", {"pad": -MARGIN})]
    (x,) = run_net(chain(*nets), [crops.float()])

    def add_block(x: Tensor, layers: list[Net], pooled: bool) -> Tensor:
        layers.append(adder(torch.randn(1, len(layers[-1].blobs[0]), 1, 1)))
        (x,) = run_net(chain(*layers), [x])
        variance, mean = torch.var_mean(x, (0, 2, 3), keepdim=True)
        statistics = [mean, variance + variance.mean() / 4, torch.ones(1, 1, 1, 1)]
        ending = [
            Net("Bn", {"epsilon": 1e-5}, statistics),
            pooling(*((3, 2) if pooled else (1, 1))),
        ]
        nets.append(chain(*layers, *ending))
        return run_net(chain(*ending), [x])[0]

    for filters, size, stride, pad, pooled in CONVOLUTIONS:
        conv = Net("Conv", {"stride": stride}, [torch.randn(filters, x.shape[1], size, size) / 50])
        x = add_block(x, [Net("Pad", {"pad": pad}), conv] if pad else [conv], pooled)
    for width in DENSE:
        weight = torch.randn(width, x[0].numel(), 1, 1) / 50
        x = add_block(x, [Net("InnerProduct", {}, [weight])], pooled=False)
    return Model(CROP, DENSE[-1], chain(*nets))
