"""The network: a small residual backbone, a top-down neck and YOLO5Face's anchor head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDES = (8, 16, 32)
ANCHORS = (
    ((4, 5), (8, 10), (13, 16)),
    ((23, 29), (43, 55), (73, 105)),
    ((146, 217), (231, 300), (335, 433)),
)
POOL = 5

# The channels of a head in training. A face's centre and landmarks are the same whichever anchor
# reports it, so they are learned once; the export repeats them in each anchor's own units.
CENTRE = slice(0, 2)
SIZES = slice(2, 8)
OBJECTNESS = slice(8, 11)
LANDMARKS = slice(11, 21)
LANDMARK_UNIT = 2.0  # in cells, measured from the middle of the cell


class Unit(nn.Module):
    """Convolution, batch norm and ReLU, with an optional shortcut added before the ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.02)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        y = self.norm(self.conv(x))
        return functional.relu(y if shortcut is None else y + shortcut, inplace=True)


class Residual(nn.Module):
    """Two units through a narrower middle, with a shortcut round them."""

    def __init__(self, channels: int, middle: int, first_kernel: int = 3) -> None:
        super().__init__()
        self.first = Unit(channels, middle, first_kernel)
        self.second = Unit(middle, channels)
        nn.init.constant_(self.second.norm.weight, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x)


class Network(nn.Module):
    """Maps RGB / 255 to one map of training channels for each stride."""

    def __init__(self) -> None:
        super().__init__()
        self.stage8 = nn.Sequential(Unit(3, 24, 6, 4), Unit(24, 48, 3, 2), Residual(48, 32))
        self.stage16 = nn.Sequential(Unit(48, 64, 3, 2), Residual(64, 32), Residual(64, 32))
        self.stage32 = nn.Sequential(Unit(64, 64, 3, 2), Residual(64, 32), Residual(64, 32))
        self.context = Unit(128, 64, 1)
        self.neck32 = Residual(64, 32)
        self.merge16 = Unit(128, 64, 1)
        self.neck16 = Residual(64, 32)
        self.reduce16 = Unit(64, 16, 1)
        self.neck8 = Unit(64, 32)
        self.heads = nn.ModuleList(nn.Conv2d(width, LANDMARKS.stop, 1) for width in (32, 64, 64))
        with torch.no_grad():
            for head in self.heads:
                head.weight *= 0.1
                head.bias.zero_()
                head.bias[OBJECTNESS] = -5.0

    def forward(self, images: Tensor) -> list[Tensor]:
        c8 = self.stage8(images)
        c16 = self.stage16(c8)
        c32 = self.stage32(c16)
        pooled = functional.max_pool2d(c32, POOL, 1, POOL // 2)
        p32 = self.neck32(self.context(torch.cat([c32, pooled], 1)))
        p16 = self.neck16(self.merge16(torch.cat([c16, _double(p32)], 1)))
        p8 = self.neck8(torch.cat([c8, _double(self.reduce16(p16))], 1))
        return [head(p) for head, p in zip(self.heads, (p8, p16, p32), strict=True)]


def _double(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")
