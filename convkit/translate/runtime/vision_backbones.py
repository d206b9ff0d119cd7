"""torchvision's AlexNet, SqueezeNet, MobileNetV2 and DenseNet, with its names for the weights."""

from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.translate.runtime import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    BatchNorm2d,
    Conv2d,
    Dropout,
    MaxPool2d,
    ReLU,
    ReLU6,
    zeros_,
)
from convkit.translate.runtime.functional import dropout
from convkit.translate.runtime.initializers import init_normal_, kaiming_normal_, kaiming_uniform_
from convkit.translate.runtime.layers import Linear
from convkit.translate.runtime.sequential import Sequential
from convkit.translate.runtime.vision_models import _network, _reset_convolutions

SERVES = ("torchvision.models",)


class AlexNet(paddle.nn.Layer):
    """Five convolutions and three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: Any = 0.5) -> None:
        super().__init__()
        layers, channels = [], 3
        for index, (width, kernel) in enumerate([(64, 11), (192, 5), (384, 3), (256, 3), (256, 3)]):
            layers += [Conv2d(channels, width, kernel, 1 if index else 4, min(kernel // 2, 2)), ReLU(True)]
            layers += [MaxPool2d(3, 2)] if index in (0, 1, 4) else []
            channels = width
        self.features, self.avgpool = Sequential(*layers), AdaptiveAvgPool2d((6, 6))
        hidden = [layer for size in (256 * 6 * 6, 4096) for layer in (Dropout(dropout), Linear(size, 4096), ReLU(True))]
        self.classifier = Sequential(*hidden, Linear(4096, num_classes))

    def forward(self, x: Any) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class _Fire(paddle.nn.Layer):
    def __init__(self, channels: int, narrow: int) -> None:
        super().__init__()
        self.squeeze = Conv2d(channels, narrow, 1)
        self.expand1x1, self.expand3x3 = Conv2d(narrow, 4 * narrow, 1), Conv2d(narrow, 4 * narrow, 3, padding=1)

    def forward(self, x: Any) -> Any:
        x = F.relu(self.squeeze(x))
        return F.relu(paddle.concat([self.expand1x1(x), self.expand3x3(x)], 1))


class _SqueezeNet(paddle.nn.Layer):
    def __init__(self, channels: int, kernel: int, pooled: Any, num_classes: int = 1000, dropout: Any = 0.5) -> None:
        super().__init__()
        layers = [Conv2d(3, channels, kernel, 2), ReLU(True)]
        for index in range(8):
            narrow = 16 * (index // 2 + 1)
            layers += [*[MaxPool2d(3, 2, ceil_mode=True)] * (index in pooled), _Fire(channels, narrow)]
            channels = 8 * narrow
        self.features, self.num_classes, last = Sequential(*layers), num_classes, Conv2d(512, num_classes, 1)
        self.classifier = Sequential(Dropout(dropout), last, ReLU(True), AdaptiveAvgPool2d((1, 1)))
        for layer in (each for each in self.sublayers() if isinstance(each, Conv2d)):
            init_normal_(layer.weight, 0, 0.01) if layer is last else kaiming_uniform_(layer.weight)
            zeros_(layer.bias)

    def forward(self, x: Any) -> Any:
        return self.classifier(self.features(x)).flatten(1)


def _normed(channels: int, width: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = Conv2d(channels, width, kernel, stride, kernel // 2, groups=groups, bias=False)
    return Sequential(convolution, BatchNorm2d(width), ReLU6(True))


class _Inverted(paddle.nn.Layer):
    def __init__(self, channels: int, width: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = round(channels * expansion)
        first = [] if expansion == 1 else [_normed(channels, wide, 1)]
        last = Conv2d(wide, width, 1, bias=False), BatchNorm2d(width)
        self.conv = Sequential(*first, _normed(wide, wide, 3, stride, wide), *last)
        self.stride, self.out_channels, self.use_res_connect = stride, width, stride == 1 and channels == width

    def forward(self, x: Any) -> Any:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(paddle.nn.Layer):
    """Blocks that widen, filter each channel alone, and narrow again."""

    def __init__(self, num_classes: int = 1000, width_mult: Any = 1.0, *, dropout: Any = 0.2) -> None:
        super().__init__()

        def rounded(width: Any) -> int:
            nearest = max(8, int(width + 4) // 8 * 8)
            return nearest + 8 * (nearest < 0.9 * width)

        channels, self.last_channel = rounded(32 * width_mult), rounded(1280 * max(1.0, width_mult))
        layers = [_normed(3, channels, 3, 2)]
        for width, depth, stride in zip(
            (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True
        ):
            for index in range(depth):
                layers.append(
                    _Inverted(channels, rounded(width * width_mult), 1 if index else stride, 1 if width == 16 else 6)
                )
                channels = layers[-1].out_channels
        self.features = Sequential(*layers, _normed(channels, self.last_channel, 1))
        self.classifier = Sequential(Dropout(dropout), Linear(self.last_channel, num_classes))
        _reset_convolutions(self)
        init_normal_(self.classifier[1].weight, 0, 0.01)
        zeros_(self.classifier[1].bias)

    def forward(self, x: Any) -> Any:
        return self.classifier(self.features(x).mean([2, 3]))


def _preactivated(suffix: Any, channels: int, width: int, kernel: int) -> Any:
    convolution = Conv2d(channels, width, kernel, padding=kernel // 2, bias=False)
    return [(f"norm{suffix}", BatchNorm2d(channels)), (f"relu{suffix}", ReLU(True)), (f"conv{suffix}", convolution)]


class _DenseBlock(paddle.nn.LayerDict):
    def forward(self, x: Any) -> Any:
        for layer in self.values():
            x = paddle.concat([x, dropout(layer(x), self.drop_rate, self.training)], 1)
        return x


class DenseNet(paddle.nn.Layer):
    """Blocks in which each layer reads the results of all before it. `memory_efficient` changes no value."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Any = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: Any = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        channels, wide = num_init_features, bn_size * growth_rate
        parts = {"conv0": Conv2d(3, channels, 7, 2, 3, bias=False), "norm0": BatchNorm2d(channels)}
        parts |= {"relu0": ReLU(True), "pool0": MaxPool2d(3, 2, 1)}
        for stage, depth in enumerate(block_config, 1):
            block = parts[f"denseblock{stage}"] = _DenseBlock()
            block.drop_rate = drop_rate
            for index in range(1, depth + 1):
                halves = _preactivated(1, channels, wide, 1) + _preactivated(2, wide, growth_rate, 3)
                block[f"denselayer{index}"], channels = Sequential(*halves), channels + growth_rate
            if stage < len(block_config):
                narrowing = _preactivated("", channels, channels // 2, 1)
                parts[f"transition{stage}"] = Sequential(*narrowing, ("pool", AvgPool2d(2, 2)))
                channels //= 2
        self.features = Sequential(*parts.items(), ("norm5", BatchNorm2d(channels)))
        self.classifier = Linear(channels, num_classes)
        zeros_(self.classifier.bias)
        for layer in (each for each in self.sublayers() if isinstance(each, Conv2d)):
            kaiming_normal_(layer.weight)

    def forward(self, x: Any) -> Any:
        return self.classifier(F.relu(self.features(x)).mean([2, 3]))


alexnet = _network("alexnet", AlexNet)
squeezenet1_0 = _network("squeezenet1_0", _SqueezeNet, 96, 7, (0, 3, 7))
squeezenet1_1 = _network("squeezenet1_1", _SqueezeNet, 64, 3, (0, 2, 4))
mobilenet_v2 = _network("mobilenet_v2", MobileNetV2)
densenet121 = _network("densenet121", DenseNet, 32, (6, 12, 24, 16), 64)
densenet161 = _network("densenet161", DenseNet, 48, (6, 12, 36, 24), 96)
densenet169 = _network("densenet169", DenseNet, 32, (6, 12, 32, 32), 64)
densenet201 = _network("densenet201", DenseNet, 32, (6, 12, 48, 32), 64)
