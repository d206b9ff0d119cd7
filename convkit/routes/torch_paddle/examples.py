"""Example calls of the ops whose meaning differs. For a layer, `inputs` holds what it is then called with."""

from convkit.core.examples import Example, call, indices, tensor

_F = "torch.nn.functional"
_IMAGES, _ROWS, _STEPS = tensor(1, 2, 5, 5), tensor(3, 4), tensor(3, 2, 4)

EXAMPLES: dict[str, tuple[Example, ...]] = {
    "torch.nn.Linear": (call(4, 2, inputs=[_ROWS]),),
    "torch.nn.Conv2d": (call(2, 3, 3, stride=2, padding=1, inputs=[_IMAGES]),),
    "torch.nn.ConvTranspose2d": (call(2, 3, 3, stride=2, output_padding=1, inputs=[_IMAGES]),),
    "torch.nn.BatchNorm2d": (call(2, momentum=0.3, inputs=[_IMAGES]),),
    "torch.nn.InstanceNorm2d": (call(2, inputs=[_IMAGES]),),
    "torch.nn.LayerNorm": (call(4, inputs=[_ROWS]),),
    "torch.nn.AvgPool2d": (call(3, stride=2, padding=1, inputs=[_IMAGES]),),
    "torch.nn.MaxPool2d": (call(2, stride=2, padding=1, ceil_mode=True, inputs=[_IMAGES]),),
    "torch.nn.Embedding": (call(5, 3, padding_idx=0, inputs=[indices(2, 3, below=5)]),),
    "torch.nn.LSTM": (call(4, 3, inputs=[_STEPS]),),
    "torch.nn.GRU": (call(4, 3, bidirectional=True, inputs=[_STEPS]),),
    "torch.nn.MultiheadAttention": (call(4, 2, inputs=[_STEPS, _STEPS, _STEPS]),),
    "torch.nn.CrossEntropyLoss": (call(inputs=[tensor(2, 3, 4), indices(2, 4, below=3)]),),
    f"{_F}.linear": (call(_ROWS, tensor(2, 4)),),
    f"{_F}.conv2d": (call(_IMAGES, tensor(3, 2, 2, 2), padding="same", dilation=3),),
    f"{_F}.pad": (call(_ROWS, (1, 0, 0, 2)), call(_IMAGES, (2, 1, 0, 1), mode="reflect")),
    f"{_F}.dropout": (call(_ROWS, 0.5, False),),
    f"{_F}.softmax": (call(_STEPS, dim=1),),
    f"{_F}.log_softmax": (call(tensor(2, 4, low=-100, high=100), dim=1),),
    f"{_F}.interpolate": (call(_IMAGES, scale_factor=1.5, mode="bilinear"),),
    f"{_F}.avg_pool2d": (call(_IMAGES, 3, stride=2, padding=1),),
    f"{_F}.max_pool2d": (call(_IMAGES, 2, stride=1, dilation=2),),
    f"{_F}.embedding": (call(indices(2, 3, below=3), _ROWS, padding_idx=1),),
    f"{_F}.smooth_l1_loss": (call(_ROWS, _ROWS, beta=0.5),),
    f"{_F}.scaled_dot_product_attention": (call(_IMAGES, _IMAGES, _IMAGES, is_causal=True),),
    "torch.split": (call(tensor(6, 2), 2),),
    "torch.chunk": (call(tensor(5, 2), 2),),
    "torch.cat": (call([_ROWS, indices(3, 2, below=9)], dim=1),),
    "torch.max": (call(_ROWS, 1),),
    "torch.sort": (call(_ROWS, descending=True),),
    "torch.median": (call(_ROWS, 1),),
    "torch.std": (call(_ROWS, False),),
    "torch.mul": (call(_ROWS, indices(4, below=5)),),
    "torch.gather": (call(_ROWS, 1, indices(3, 2, below=4)),),
    "torch.Tensor.scatter": (call(_ROWS, 1, indices(3, 1, below=4), 9.0),),
    "torch.unsqueeze": (call(_ROWS, dim=1),),
}
