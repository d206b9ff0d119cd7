"""Examples of layers and transforms: the constructor's arguments, and in `inputs` what the result is called with."""

from typing import Any

import numpy as np

from convkit.mapping.examples import call, indices, literal, tensor
from convkit.translate.examples.samples import (
    BY_RANK,
    IMAGES,
    PICTURE,
    POSITIVE,
    ROWS,
    SHARES,
    SIGNS,
    SQUARE,
    STEPS,
)


def _within(space: str, rows: dict[str, Any]) -> dict[str, Any]:
    return {" ".join(f"{space}.{name}" for name in names.split()): row for names, row in rows.items()}


def _of_rank(rank: int) -> dict[str, Any]:
    fed, pooled = [BY_RANK[rank]], [1, 1] + [2] * rank
    places = literal(np.arange(0, 2 ** (rank + 1), 2).reshape(pooled), "int64")
    rows = {
        "Conv#": call(2, 3, 3, stride=2, padding=1, inputs=fed),
        "ConvTranspose#": call(2, 3, 3, stride=2, output_padding=1, inputs=fed),
        "BatchNorm#": call(2, momentum=0.3, inputs=fed),
        "InstanceNorm# AdaptiveAvgPool# AdaptiveMaxPool#": call(2, inputs=fed),
        "AvgPool#": call(3, stride=2, padding=1, inputs=fed),
        "MaxPool#": call(2, stride=2, padding=1, ceil_mode=True, inputs=fed),
        "LPPool#": call(2, 2, inputs=fed),
        "MaxUnpool#": call(2, inputs=[tensor(*pooled), places]),
        "ConstantPad#": call((2, 1) * rank, 9.0, inputs=fed),
        "ZeroPad# ReflectionPad# ReplicationPad# CircularPad#": call((2, 1) * rank, inputs=fed),
        "Dropout#": call(0.5, inputs=fed),
    }
    return {names.replace("#", f"{rank}d"): row for names, row in rows.items()}


_LAYERS = {
    """ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid Hardtanh RReLU GLU GELU Sigmoid Tanh LogSigmoid Softsign Softplus
    Tanhshrink Softshrink Hardshrink PReLU Identity""": call(inputs=[ROWS]),
    "LeakyReLU ELU CELU Dropout AlphaDropout": call(0.5, inputs=[ROWS]),
    "Threshold": call(0.5, 9.0, inputs=[ROWS]),
    "Softmax LogSoftmax Softmin": call(1, inputs=[STEPS]),
    "Softmax2d Flatten": call(inputs=[IMAGES]),
    "Unflatten": call(1, (2, 2), inputs=[ROWS]),
    "Linear": call(4, 2, inputs=[ROWS]),
    "Bilinear": call(4, 3, 2, inputs=[ROWS, SQUARE]),
    "Embedding": call(5, 3, padding_idx=0, inputs=[indices(2, 3, below=5)]),
    "EmbeddingBag": call(5, 3, mode="sum", inputs=[indices(2, 3, below=5)]),
    "LayerNorm RMSNorm": call(4, inputs=[ROWS]),
    "GroupNorm": call(1, 2, inputs=[IMAGES]),
    "SyncBatchNorm": call(2, inputs=[IMAGES]),
    "LocalResponseNorm": call(2, 0.5, inputs=[IMAGES]),
    "Upsample": call(scale_factor=1.5, mode="bilinear", inputs=[IMAGES]),
    "UpsamplingNearest2d UpsamplingBilinear2d": call(scale_factor=1.5, inputs=[IMAGES]),
    "PixelShuffle ChannelShuffle": call(2, inputs=[tensor(1, 4, 2, 2)]),
    "PixelUnshuffle": call(2, inputs=[tensor(1, 1, 4, 4)]),
    "Unfold": call(2, stride=3, inputs=[IMAGES]),
    "Fold": call((3, 3), 2, inputs=[tensor(1, 4, 4)]),
    "LSTM RNN": call(4, 3, inputs=[STEPS]),
    "GRU": call(4, 3, bidirectional=True, inputs=[STEPS]),
    "LSTMCell GRUCell RNNCell": call(4, 2, inputs=[ROWS]),
    "MultiheadAttention": call(4, 2, inputs=[STEPS, STEPS, STEPS]),
    "TransformerEncoderLayer": call(4, 2, 8, inputs=[STEPS]),
    "TransformerDecoderLayer": call(4, 2, 8, inputs=[STEPS, STEPS]),
    "Transformer": call(4, 2, 1, 1, 8, inputs=[STEPS, STEPS]),
    "CosineSimilarity PairwiseDistance": call(inputs=[ROWS, ROWS]),
    "MSELoss L1Loss HuberLoss PoissonNLLLoss": call(inputs=[ROWS, POSITIVE]),
    "SmoothL1Loss": call(beta=0.5, inputs=[ROWS, ROWS]),
    "CrossEntropyLoss NLLLoss": call(inputs=[tensor(2, 3, 4), indices(2, 4, below=3)]),
    "BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss": call(inputs=[SHARES, SHARES]),
    "KLDivLoss": call(reduction="batchmean", inputs=[ROWS, SHARES]),
    "SoftMarginLoss HingeEmbeddingLoss": call(inputs=[tensor(3), SIGNS]),
    "MarginRankingLoss": call(0.5, inputs=[tensor(3), tensor(3), SIGNS]),
    "CosineEmbeddingLoss": call(inputs=[ROWS, ROWS, SIGNS]),
    "TripletMarginLoss GaussianNLLLoss": call(inputs=[ROWS, ROWS, POSITIVE]),
    "CTCLoss": call(inputs=[tensor(4, 1, 3, low=-3, high=0), literal([[1, 2]], "int64"), (4,), (2,)]),
}

_TRANSFORMS = {
    "Normalize": call([0.5], [0.25], inputs=[PICTURE]),
    "Resize CenterCrop RandomCrop RandomResizedCrop Pad": call(3, inputs=[PICTURE]),
    "Grayscale": call(inputs=[PICTURE]),
    "RandomHorizontalFlip RandomVerticalFlip RandomGrayscale": call(1.0, inputs=[PICTURE]),
    "ColorJitter": call(0.4, 0.4, inputs=[PICTURE]),
    "GaussianBlur": call(3, 0.8, inputs=[PICTURE]),
    "RandomRotation": call((30, 30), inputs=[PICTURE]),
}

_IMAGE_FUNCTIONS = {
    "normalize": call(PICTURE, [0.5], [0.25]),
    "resize center_crop pad gaussian_blur": call(PICTURE, [3]),
    "crop": call(PICTURE, 1, 2, 2, 4),
    "hflip vflip": call(PICTURE),
    "adjust_brightness adjust_contrast adjust_saturation adjust_hue": call(PICTURE, 0.25),
    "rotate": call(PICTURE, 30.0),
}

_MODELS = """vgg11 vgg11_bn vgg13 vgg13_bn vgg16 vgg16_bn vgg19 vgg19_bn resnet18 resnet34 resnet50 resnet101 resnet152
resnext50_32x4d resnext101_32x8d wide_resnet50_2 wide_resnet101_2 squeezenet1_0 squeezenet1_1 mobilenet_v2 MobileNetV2
densenet121 densenet161 densenet169 densenet201 DenseNet"""

ROWS_BY_NAME: dict[str, Any] = _LAYERS | _of_rank(1) | _of_rank(2) | _of_rank(3)
ROWS_BY_NAME |= _within("transforms", _TRANSFORMS) | _within("functional", _IMAGE_FUNCTIONS)
ROWS_BY_NAME |= _within(
    "models",
    {
        _MODELS: call(num_classes=3, inputs=[tensor(1, 3, 32, 32)]),
        "alexnet AlexNet": call(num_classes=3, inputs=[tensor(1, 3, 64, 64)]),
        "BasicBlock": call(2, 2, inputs=[IMAGES]),
        "Bottleneck": call(4, 1, inputs=[tensor(1, 4, 3, 3)]),
    },
)
