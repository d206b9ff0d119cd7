"""torchvision's VGG and ResNet, with its names for the weights, so that its checkpoints fit."""

import re
import types
from typing import Any

import paddle

from convkit.translate.runtime import AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Dropout, MaxPool2d, ReLU, zeros_
from convkit.translate.runtime.checkpoints import load_state_dict_from_url
from convkit.translate.runtime.initializers import init_normal_, kaiming_normal_
from convkit.translate.runtime.layers import Linear
from convkit.translate.runtime.modules import load_state_dict
from convkit.translate.runtime.sequential import Sequential

SERVES = ("torchvision.models",)

_CHECKPOINTS = {
    "vgg11": ["8a719046"],
    "vgg13": ["19584684"],
    "vgg16": ["397923af"],
    "vgg19": ["dcbb9e9d"],
    "vgg11_bn": ["6002323d"],
    "vgg13_bn": ["abd245e5"],
    "vgg16_bn": ["6c64b313"],
    "vgg19_bn": ["c79401a0"],
    "resnet18": ["f37072fd"],
    "resnet34": ["b627a593"],
    "resnet50": ["0676ba61", "11ad3fa6"],
    "resnet101": ["63fe2227", "cd907fc2"],
    "resnet152": ["394f9c45", "f82ba261"],
    "resnext50_32x4d": ["7cdf4587", "1a0047aa"],
    "resnext101_32x8d": ["8ba56ff5", "110c445d"],
    "wide_resnet50_2": ["95faca4d", "9ba9bcbe"],
    "wide_resnet101_2": ["32ee1156", "d733dc28"],
    "alexnet": ["owt-7be5be79"],
    "squeezenet1_0": ["b66bff10"],
    "squeezenet1_1": ["b8a52dc0"],
    "mobilenet_v2": ["b0353104", "7ebf99e0"],
    "densenet121": ["a639ec97"],
    "densenet161": ["8d451a50"],
    "densenet169": ["b2777c0a"],
    "densenet201": ["c1103571"],
}


def _checkpoint_url(name: Any, version: Any = 0) -> Any:
    return f"https://download.pytorch.org/models/{name}-{_CHECKPOINTS[name][version]}.pth"


_vgg_urls = {name: _checkpoint_url(name) for name in _CHECKPOINTS if "vgg" in name}
_resnet_urls = {name: _checkpoint_url(name) for name in _CHECKPOINTS if "resne" in name}
Weights = types.SimpleNamespace(DEFAULT="DEFAULT", IMAGENET1K_V1="IMAGENET1K_V1", IMAGENET1K_V2="IMAGENET1K_V2")


def _network(name: Any, kind: Any, *settings: Any, **fixed: Any) -> Any:
    """torchvision's network of this name. Pretrained weights are its own; those of `paddle.vision` are others."""

    def build(pretrained: Any = False, progress: bool = True, *, weights: Any = None, **kwargs: Any) -> Any:
        model = kind(*settings, **fixed, **kwargs)
        if weights or pretrained:
            version = {"DEFAULT": -1, "IMAGENET1K_V1": 0, "IMAGENET1K_V2": 1, True: 0}[weights or pretrained]
            stored = load_state_dict_from_url(_checkpoint_url(name, version))
            # DenseNet's checkpoints are from a time when a layer's name could hold a dot.
            load_state_dict(model, {re.sub(r"(denselayer\d+\.\w+)\.(\d)", r"\1\2", k): v for k, v in stored.items()})
        return model

    return build


def _reset_convolutions(model: Any) -> None:
    for layer in model.sublayers():
        if isinstance(layer, Conv2d):
            kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                zeros_(layer.bias)


class VGG(paddle.nn.Layer):
    """VGG's classifier on the given features, with torchvision's names for the weights."""

    def __init__(self, features: Any, num_classes: int = 1000, init_weights: bool = True, dropout: Any = 0.5) -> None:
        super().__init__()
        self.features, self.avgpool = features, AdaptiveAvgPool2d((7, 7))
        hidden = [layer for size in (512 * 7 * 7, 4096) for layer in (Linear(size, 4096), ReLU(True), Dropout(dropout))]
        self.classifier = Sequential(*hidden, Linear(4096, num_classes))
        if init_weights:
            _reset_convolutions(self)
            for layer in self.classifier[::3]:
                init_normal_(layer.weight, 0, 0.01)
                zeros_(layer.bias)

    def forward(self, x: Any) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _vgg(depths: Any, normed: bool, **kwargs: Any) -> Any:
    layers, channels = [], 3
    for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=True):
        for _ in range(depth):
            norm = [BatchNorm2d(width)] if normed else []
            layers += [Conv2d(channels, width, 3, padding=1), *norm, ReLU(True)]
            channels = width
        layers.append(MaxPool2d(2, 2))
    return VGG(Sequential(*layers), **kwargs)


class BasicBlock(paddle.nn.Layer):
    """Two 3×3 convolutions and a shortcut, with torchvision's names for the weights."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        downsample: Any = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: Any = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        for index, (convolution, width) in enumerate(
            self._convolutions(inplanes, planes, stride, groups, base_width, dilation), 1
        ):
            setattr(self, f"conv{index}", convolution)
            setattr(self, f"bn{index}", (norm_layer or BatchNorm2d)(width))
        self.relu, self.downsample, self.stride, self.depth = ReLU(), downsample, stride, index

    def _convolutions(
        self, inplanes: int, planes: int, stride: Any, groups: int, base_width: int, dilation: Any
    ) -> Any:
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("BasicBlock only supports groups=1, base_width=64 and dilation=1")
        yield Conv2d(inplanes, planes, 3, stride, 1, bias=False), planes
        yield Conv2d(planes, planes, 3, 1, 1, bias=False), planes

    def forward(self, x: Any) -> Any:
        out = x
        for index in range(1, self.depth + 1):
            out = getattr(self, f"bn{index}")(getattr(self, f"conv{index}")(self.relu(out) if index > 1 else out))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(BasicBlock):
    """A 3×3 convolution between two of 1×1, and a shortcut. The stride is in the middle one."""

    expansion = 4

    def _convolutions(
        self, inplanes: int, planes: int, stride: Any, groups: int, base_width: int, dilation: Any
    ) -> Any:
        width = int(planes * base_width / 64) * groups
        yield Conv2d(inplanes, width, 1, bias=False), width
        yield Conv2d(width, width, 3, stride, dilation, dilation, groups, bias=False), width
        yield Conv2d(width, planes * self.expansion, 1, bias=False), planes * self.expansion


class ResNet(paddle.nn.Layer):
    """Four stages of blocks, with torchvision's names for the weights and its initial values."""

    def __init__(
        self,
        block: Any,
        layers: Any,
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: Any = 64,
        replace_stride_with_dilation: Any = None,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        self._norm_layer, self.inplanes, self.dilation = norm_layer or BatchNorm2d, 64, 1
        self.groups, self.base_width = groups, width_per_group
        self.conv1, self.bn1 = Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = ReLU(True), MaxPool2d(3, 2, 1)
        for index, dilate in enumerate([False, *(replace_stride_with_dilation or [False] * 3)]):
            stage = self._make_layer(block, 64 * 2**index, layers[index], 2 if index else 1, dilate)
            setattr(self, f"layer{index + 1}", stage)
        self.avgpool, self.fc = AdaptiveAvgPool2d((1, 1)), Linear(512 * block.expansion, num_classes)
        _reset_convolutions(self)
        for layer in self.sublayers() if zero_init_residual else ():
            if isinstance(layer, BasicBlock):
                zeros_(getattr(layer, f"bn{layer.depth}").weight)

    def _make_layer(self, block: Any, planes: int, blocks: Any, stride: Any = 1, dilate: bool = False) -> Any:
        norm, width, shortcut, before = self._norm_layer, planes * block.expansion, None, self.dilation
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        if stride != 1 or self.inplanes != width:
            shortcut = Sequential(Conv2d(self.inplanes, width, 1, stride, bias=False), norm(width))
        first = block(self.inplanes, planes, stride, shortcut, self.groups, self.base_width, before, norm)
        self.inplanes = width
        rest = (
            block(width, planes, 1, None, self.groups, self.base_width, self.dilation, norm) for _ in range(1, blocks)
        )
        return Sequential(first, *rest)

    def forward(self, x: Any) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


resnet18 = _network("resnet18", ResNet, BasicBlock, (2, 2, 2, 2))
resnet34 = _network("resnet34", ResNet, BasicBlock, (3, 4, 6, 3))
resnet50 = _network("resnet50", ResNet, Bottleneck, (3, 4, 6, 3))
resnet101 = _network("resnet101", ResNet, Bottleneck, (3, 4, 23, 3))
resnet152 = _network("resnet152", ResNet, Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = _network("resnext50_32x4d", ResNet, Bottleneck, (3, 4, 6, 3), groups=32, width_per_group=4)
resnext101_32x8d = _network("resnext101_32x8d", ResNet, Bottleneck, (3, 4, 23, 3), groups=32, width_per_group=8)
wide_resnet50_2 = _network("wide_resnet50_2", ResNet, Bottleneck, (3, 4, 6, 3), width_per_group=128)
wide_resnet101_2 = _network("wide_resnet101_2", ResNet, Bottleneck, (3, 4, 23, 3), width_per_group=128)
