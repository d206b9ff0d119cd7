"""Helpers that differ only in a name or two. Their source is written from these tables, as if it were in `runtime`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator

from convkit.translate.one_liners import MIXING, ONE_LINERS

_RANKS = "1 2 3"
_TYPES = "Float:float32 Double:float64 Half:float16 Long:int64 Int:int32 Byte:uint8 Bool:bool"
_ENDS = "max:largest min:smallest"
_VGG_DEPTHS = "11:1,1,2,2,2 13:2,2,2,2,2 16:2,2,3,3,3 19:2,2,4,4,4"
_DRAWS = "rand:uniform randn:normal"
_COMPARING = "A comparison of two operands, which may be numbers or differ in dtype."

_ELEMENTWISE = {
    "@{0}(input) = paddle.{0}(as_float(input))"
    " # A function of each element. Integers and booleans become floats first.": """sqrt rsqrt exp expm1 log log2 log10
        log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfinv reciprocal lgamma deg2rad rad2deg
        sinc i0""",
    "@{0}(input) = paddle.{0}(input) if category(input.dtype) >= 2 else input.clone()"
    " # Rounding of each element. Integers stay as they are, with their dtype.": "floor ceil trunc",
    "@{0}(input) = widened(paddle.{0}, input) # A function of each element that keeps the dtype.": "abs sign sgn",
    f"@{{0}}(input, other) = _binary(paddle.{{0}}, input, other) # {MIXING}": """fmax fmin hypot gcd lcm maximum minimum
        logaddexp""",
    "@{0}(input, other) = _binary(operator.{1}, input, other)"
    f" # {MIXING}": "mul:mul floor_divide:floordiv remainder:mod",
    "@{0}(input, other, *scaled, alpha=1) = _added(operator.{0}, input, other, scaled, alpha) # `input {1} alpha * "
    "other`, with torch's type promotion. The old form `{0}(input, alpha, other)` works too.": "add:+ sub:-",
    f"@{{0}}(input, other) = _test(operator.{{0}}, input, other) # {_COMPARING}": "eq ne lt le gt ge",
    "@logical_{0}(input, other) = _test(lambda a, b: paddle.logical_{0}(a.bool(), b.bool()), input, other)"
    f" # {_COMPARING}": "and or xor",
    "@bitwise_{0}(input, other) = paddle.bitwise_{0}(*promote(input, other)) # A function of the bits of integers or "
    "booleans; either operand may be a number.": "and or xor left_shift right_shift",
    "{0} = op({1}, '{0}')": """arcsin:asin arccos:acos arctan:atan arcsinh:asinh arccosh:acosh arctanh:atanh
        arctan2:atan2 fix:trunc absolute:abs negative:neg multiply:mul subtract:sub divide:div true_divide:div
        clip:clamp not_equal:ne less:lt less_equal:le greater:gt greater_equal:ge bmm:mm ger:outer concat:cat
        concatenate:cat row_stack:vstack broadcast_to:expand swapaxes:transpose swapdims:transpose moveaxis:movedim""",
    "{0}_ = in_place({0})": """abs absolute acos acosh add addcdiv addcmul addmm addmv addr asin asinh atan atan2 atanh
        baddbmm bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clamp_max clamp_min clip copysign cos cosh
        cumprod cumsum div divide eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmod frac ge gt hypot index_add
        index_copy index_fill index_put le lerp lgamma log log10 log1p log2 logit lt masked_fill masked_scatter mul
        multiply nan_to_num ne neg negative pow reciprocal remainder renorm round rsqrt scatter scatter_add
        scatter_reduce sigmoid sign sin sinh sqrt square sub subtract tan tanh tril triu true_divide trunc xlogy""",
    "{0}_ = in_place({0}, tracked=False)": "logical_and logical_not logical_or logical_xor",
}

DEFINITIONS = {
    "elementwise": _ELEMENTWISE,
    "operators": {
        "op_{0} = _promoting(operator.{0})": "add sub mul truediv floordiv mod pow eq ne lt le gt ge",
        "op_i{0} = _updating(operator.{0}, operator.i{0})": "add sub mul truediv floordiv mod pow",
        "op_{0} = _promoting(operator.__{0}__, numbers.Integral)": "and or xor",
        "op_i{0} = _updating(operator.__{0}__, operator.i{0})": "and or xor",
    },
    "reductions": {
        "@a{0}(input, dim=None, keepdim=False) = widened(paddle.a{0}, input, _axes(input, dim), keepdim)"
        " # The {1} value, without its index. Equal ones share the gradient.": _ENDS,
        "@arg{0}(input, dim=None, keepdim=False) = _position(paddle.arg{0}, input, dim, keepdim)"
        " # The index of the first {1} value; with no axis, in the flattened tensor. A NaN wins.": _ENDS,
        "@cum{0}(input, dim) = _Ranked(*paddle.cum{0}(input, dim))"
        " # The {1} value so far and its index, as `values` and `indices`.": _ENDS,
        "@cum{0}(input, dim, *, dtype=None) = cast(paddle.cum{0}(_summable(input, dtype), dim), dtype)"
        " # A running {1}. Integers and booleans become int64.": "sum:sum prod:product",
        "@{0}(input, dim=None, keepdim=False) = _logical(paddle.{0}, input, dim, keepdim)"
        " # Whether {1} element is nonzero. Bytes give a byte, and any other dtype a boolean.": "all:every any:some",
        "{0}_mean(input, dim=None, unbiased=True, keepdim=False, *, correction=None) = {0}(input, dim, unbiased, "
        "keepdim, correction=correction), mean(input, None if isinstance(dim, bool) else dim, keepdim)"
        " # The {1} and the mean. A lone boolean is `unbiased`, not an axis.": "var:variance std:deviation",
    },
    "products": {
        "@{0}(input, {1}, {2}, *, beta=1, alpha=1) = _blended(input, {3}({1}, {2}), beta, alpha)"
        " # `beta * input + alpha * {3}({1}, {2})`.": "addmv:mat:vec:matmul addr:vec1:vec2:outer",
    },
    "creation": {
        "@{0}(*sizes, size=None, **options) = finish(paddle.{0}(shape_of(sizes, size), _dtype(options)), **options)"
        " # A tensor of {0}. The sizes may come one by one or as a tuple; Paddle takes a list.": "zeros ones",
        "{0}_like(input, **options) = full_like(input, {1}, **options)"
        " # {1} throughout, in the shape, dtype and device of `input` unless told otherwise.": "zeros:0 ones:1 empty:0",
        "{0} = op({1}, '{0}')": "empty:zeros",
        "@{0}(*sizes, size=None, generator=None, **options) = _draw(paddle.{0}, shape_of(sizes, size), generator, "
        "options) # Numbers from the standard {1} distribution. They are not torch's, even with its seed.": _DRAWS,
        "{0}_like(input, *, generator=None, **options) = {0}(sizes_of(input), generator=generator, **_like(input, "
        "options)) # Numbers from the standard {1} distribution, in the shape and dtype of `input`.": _DRAWS,
        "{0}_indices(row, col, offset=0, **options) = finish(paddle.to_tensor(np.array(np.{0}_indices(row, offset, "
        "col))), **options) # The rows and the columns of the {1} triangle.": "tril:lower triu:upper",
        "{0}Tensor = _tensor_type('{1}')": f"{_TYPES} BFloat16:bfloat16 Short:int16 Char:int8",
        "Cuda{0}Tensor = _tensor_type('{1}', 'cuda')": _TYPES,
    },
    "methods": {
        "@new_{0}(input, *sizes, size=None, **options) = full(shape_of(sizes, size), {1}, **_like(input, options))"
        " # {1} throughout, with this tensor's dtype and device.": "zeros:0 ones:1 empty:0",
        "tensor_{0} = _converter('{0}', '{1}')": """long:int64 int:int32 short:int16 char:int8 byte:uint8 bool:bool
            cfloat:complex64 cdouble:complex128""",
        "layer_{0} = _floats_to('{0}', paddle.{1})": "float:float32 double:float64 half:float16 bfloat16:bfloat16",
    },
    "modules": {
        "remove_{0}_norm(module, name='weight') = _made_plain(module, name, ({1}))"
        " # Keep what the {0} norm now gives as an ordinary weight.": "weight:'g','v' spectral:'orig','u','v'",
    },
    "shapes": {
        "atleast_{0}d(*tensors) = _at_least(paddle.atleast_{0}d, tensors)"
        " # Add axes of size 1 to each tensor that has too few.": _RANKS,
    },
    "fourier": {
        "{0}freq(n, d=1.0, **options) = _computed(np.fft.{0}freq(n, d), options)"
        " # The frequency of each element that `{0}` gives.": "fft rfft",
        "{0}n = _over_axes(paddle.fft.{0}n, None)": "fft ifft rfft irfft",
        "{0}2 = _over_axes(paddle.fft.{0}n, (-2, -1))": "fft ifft rfft irfft",
    },
    "functional": {
        "{0}_ = in_place({0})": "elu selu leaky_relu hardtanh threshold",
        "dropout{0}d(input, p=0.5, training=True, inplace=False) = _dropped(input, p, training, inplace, "
        "_one_a_channel(input, {0})) # Drops whole channels of {1}.": "1:sequences 2:images 3:volumes",
    },
    "spatial": {
        "pixel_{0}(input, {1}scale_factor) = _as_images(F.pixel_{0}, input, {1}scale_factor)"
        " # Trade between channels and resolution, with any number of batch axes.": "shuffle:up unshuffle:down",
        "conv{0}d = _convolution(F.conv{0}d, {0})": _RANKS,
        "conv_transpose{0}d = _transposed(F.conv{0}d_transpose, {0})": _RANKS,
        "max_pool{0}d = _max_pool(F.max_pool{0}d, {0})": _RANKS,
        "avg_pool{0}d = _avg_pool(F.avg_pool{0}d, {0})": _RANKS,
        "adaptive_avg_pool{0}d = _adaptive_avg(F.adaptive_avg_pool{0}d, {0})": _RANKS,
        "adaptive_max_pool{0}d = _adaptive_max(F.adaptive_max_pool{0}d, {0})": _RANKS,
        "max_unpool{0}d = _max_unpool(scatter, {0})": _RANKS,
        "lp_pool{0}d = _lp_pool(avg_pool{0}d, {0})": "1 2",
    },
    "layers": {
        "class Conv{0}d(_ConvNd):\n    rank, function = {0}, staticmethod(conv{0}d)": _RANKS,
        "class ConvTranspose{0}d(_ConvTransposeNd):\n"
        "    rank, function = {0}, staticmethod(conv_transpose{0}d)": _RANKS,
        "class BatchNorm{0}d(_BatchNorm):\n    pass": _RANKS,
        "class InstanceNorm{0}d(_InstanceNorm):\n    rank = {0}": _RANKS,
        "class {0}(_RNNBase):\n    mode = '{0}'": "LSTM GRU",
        "class {0}Cell(RNNCellBase):\n    mode = '{0}'": "LSTM GRU",
        "class ConstantPad{0}d(_ConstantPad):\n    rank = {0}": _RANKS,
        "class {0}Pad{2}d(_Pad):\n    mode, rank = '{1}', {2}": " ".join(
            f"{kind}:{rank}"
            for kind in ("Zero:constant", "Reflection:reflect", "Replication:replicate", "Circular:circular")
            for rank in "123"
        ),
    },
    "transforms": {
        "_maybe_{0}(img, p=0.5) = {0}(img) if _uniform() < p else img"
        " # Mirror {1} to {2} with probability `p`.": "hflip:left:right vflip:top:bottom",
    },
    "vision_models": {
        "vgg{0} = _network('vgg{0}', _vgg, ({1}), normed=False)": _VGG_DEPTHS,
        "vgg{0}_bn = _network('vgg{0}_bn', _vgg, ({1}), normed=True)": _VGG_DEPTHS,
    },
}
"""By the runtime module that it belongs with: a definition, and the words that it is filled in with.

One with a `#` is a function, written as in `ONE_LINERS`, and then its docstring.
"""

ACTIVATIONS = {
    "relu6": ("", "A ReLU that stops at 6"),
    "leaky_relu": ("negative_slope=0.01", "A small slope below zero, and `x` above"),
    "elu": ("alpha=1.0", "`alpha * (exp(x) - 1)` below zero, and `x` above"),
    "celu": ("alpha=1.0", "`alpha * (exp(x / alpha) - 1)` below zero, and `x` above"),
    "selu": ("", "An ELU, scaled to keep the mean and the variance"),
    "silu": ("", "`x * sigmoid(x)`"),
    "mish": ("", "`x * tanh(softplus(x))`"),
    "hardswish": ("", "`x * relu6(x + 3) / 6`"),
    "hardtanh": ("min_val=-1.0 max_val=1.0", "Clamp between two bounds"),
}
"""Paddle has these functions, but without `inplace`: their settings, and what they compute."""

OPTIMIZERS = {
    "SGD": "lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=False, *, maximize=False, foreach=None, "
    "differentiable=False, fused=None",
    "Adam": "lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, amsgrad=False, *, foreach=None, maximize=False, "
    "capturable=False, differentiable=False, fused=None, decoupled_weight_decay=False",
    "AdamW": "lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.01, amsgrad=False, *, maximize=False, "
    "foreach=None, capturable=False, differentiable=False, fused=None, decoupled_weight_decay=True",
    "Adamax": "lr=0.002, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, foreach=None, *, maximize=False",
    "RAdam": "lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, decoupled_weight_decay=False, *, foreach=None, "
    "maximize=False",
    "NAdam": "lr=0.002, betas=(0.9, 0.999), eps=1e-08, weight_decay=0, momentum_decay=0.004, "
    "decoupled_weight_decay=False, *, foreach=None, maximize=False",
    "RMSprop": "lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, centered=False, capturable=False, "
    "foreach=None, maximize=False",
    "Adagrad": "lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, foreach=None, *, "
    "maximize=False",
    "Adadelta": "lr=1.0, rho=0.9, eps=1e-06, weight_decay=0, foreach=None, *, maximize=False",
}
"""What each takes after `params`. Its step is the function of its name in `runtime.optimizers`."""

TRANSFORMS = {
    "ToTensor": "to_tensor: pic",
    "PILToTensor": "pil_to_tensor: pic",
    "ToPILImage": "to_pil_image: pic",
    "Normalize": "image_normalize: tensor",
    "Resize": "image_resize: img",
    "Pad": "image_pad: img",
    "Grayscale": "_grey: img",
    "RandomGrayscale": "_maybe_grey: img",
    "RandomApply": "_maybe_all: img",
    "RandomHorizontalFlip": "_maybe_hflip: img",
    "RandomVerticalFlip": "_maybe_vflip: img",
}
"""torchvision's, written as `LAYERS` are."""

LAYERS = {
    **{name: f"{name.lower()}: input" for name in ("SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid", "Hardtanh")},
    **{name: f"{name.lower()}: input" for name in ("ReLU", "ReLU6", "Dropout")},
    **{name: f"{name.lower()}: input" for name in ("ELU", "CELU", "RReLU", "GLU", "Threshold", "Fold")},
    **{f"Dropout{n}d": f"dropout{n}d: input" for n in "123"},
    **{
        f"MaxPool{n}d": f"max_pool{n}d: input; kernel_size stride padding dilation return_indices ceil_mode"
        for n in "123"
    },
    **{f"AvgPool{n}d": f"avg_pool{n}d: input" for n in "123"},
    **{f"AdaptiveAvgPool{n}d": f"adaptive_avg_pool{n}d: input" for n in "123"},
    **{f"AdaptiveMaxPool{n}d": f"adaptive_max_pool{n}d: input" for n in "123"},
    **{f"MaxUnpool{n}d": f"max_unpool{n}d: input, indices, output_size=None" for n in "123"},
    **{f"LPPool{n}d": f"lp_pool{n}d: input" for n in "12"},
    "LeakyReLU": "leaky_relu: input",
    "Softmax": "softmax: input; dim",
    "Softmin": "softmin: input; dim",
    "LogSoftmax": "log_softmax: input; dim",
    "AlphaDropout": "alpha_dropout: input",
    "LocalResponseNorm": "local_response_norm: input",
    "CosineSimilarity": "cosine_similarity: x1, x2",
    "PairwiseDistance": "pairwise_distance: x1, x2",
    "Upsample": "interpolate: input; size scale_factor mode align_corners recompute_scale_factor",
    "UpsamplingNearest2d": "upsample_nearest: input",
    "UpsamplingBilinear2d": "upsample_bilinear: input",
    "PixelShuffle": "pixel_shuffle: input",
    "PixelUnshuffle": "pixel_unshuffle: input",
    "Unfold": "unfold_patches: input",
    "MSELoss": "mse_loss: input, target; size_average reduce reduction",
    "L1Loss": "l1_loss: input, target",
    "SmoothL1Loss": "smooth_l1_loss: input, target",
    "HuberLoss": "huber_loss: input, target",
    "NLLLoss": "nll_loss: input, target",
    "CrossEntropyLoss": "cross_entropy: input, target",
    "BCELoss": "binary_cross_entropy: input, target",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits: input, target",
    "KLDivLoss": "kl_div: input, target",
    "SoftMarginLoss": "soft_margin_loss: input, target",
    "MultiLabelSoftMarginLoss": "multilabel_soft_margin_loss: input, target",
    "HingeEmbeddingLoss": "hinge_embedding_loss: input, target",
    "PoissonNLLLoss": "poisson_nll_loss: input, target",
    "GaussianNLLLoss": "gaussian_nll_loss: input, target, var",
    "MarginRankingLoss": "margin_ranking_loss: input1, input2, target",
    "CosineEmbeddingLoss": "cosine_embedding_loss: input1, input2, target",
    "TripletMarginLoss": "triplet_margin_loss: anchor, positive, negative",
    "CTCLoss": "ctc_loss: log_probs, targets, input_lengths, target_lengths",
}
"""Layers that only hold a function's settings: `function: what forward takes; the settings, if not all the rest`."""


def sources() -> Iterator[tuple[str, str]]:
    """The runtime module and the source of each helper that needs no other's signature."""
    for module, forms in DEFINITIONS.items():
        for form, words in forms.items():
            for word in words.split():
                code, _, doc = form.format(*word.split(":")).partition(" # ")
                yield module, _function(code, doc) if doc else code.replace("'", '"')
    for module, rows in ONE_LINERS.items():
        yield from ((module, _function(row, doc)) for row, doc in rows.items())
    yield from (("functional", _activation(name, *row)) for name, row in ACTIVATIONS.items())
    yield from (("optimizers", _optimizer(name, parameters)) for name, parameters in OPTIMIZERS.items())


def _function(row: str, doc: str) -> str:
    signature, _, expression = row.replace("'", '"').partition(" = ")
    start = signature.replace("@", "@op\ndef ") if signature.startswith("@") else f"def {signature}"
    return f'{start}:\n    """{doc}"""\n    return {expression}'


def _activation(name: str, settings: str, doc: str) -> str:
    taken = ", ".join(["input", *settings.split(), "inplace=False"])
    passed = ", ".join([f"F.{name}", "input", "inplace", *re.findall(r"(\w+)=", settings)])
    return _function(f"{name}({taken}) = _activated({passed})", f"{doc}. With `inplace`, the input is overwritten.")


def _optimizer(name: str, parameters: str) -> str:
    step, hints = name.lower().removesuffix("w"), ("foreach", "fused", "capturable", "differentiable")
    settings = "".join(
        f'            "{each}": {each},\n' for each in re.findall(r"(\w+)=", parameters) if each not in hints
    )
    return (
        f"class {name}({'Adam' if name == 'AdamW' else 'Optimizer'}):\n    def __init__(self, params, {parameters}):\n"
        + ("        refuse(differentiable=differentiable)\n" if "differentiable" in parameters else "")
        + f"        settings = {{\n{settings}        }}\n        Optimizer.__init__(self, params, settings)\n\n"
        f"    def _direction(self, gradient, state, group):\n        return _{step}(gradient, state, group)"
    )


def constructor(parameters: Iterable[inspect.Parameter]) -> str:
    """The first line of an `__init__`. The defaults are source text."""
    taken = (each.name if each.default is each.empty else f"{each.name}={each.default}" for each in parameters)
    return f"    def __init__({', '.join(['self', *taken])}):\n"


def layer(name: str, signature: inspect.Signature) -> str:
    """The source of a layer, given the signature of its function."""
    function, _, rest = (LAYERS | TRANSFORMS)[name].partition(": ")
    fed, _, listed = rest.partition("; ")
    inputs, known = [each.partition("=")[0] for each in fed.split(", ")], signature.parameters
    settings = listed.split() or [each for each in known if each not in (*inputs, "training")]
    kept = (
        f'self.register_buffer("{each}", None if {each} is None else {each}.detach())'
        if each.endswith("weight")
        else f"self.{each} = {each}{' or kernel_size' if each == 'stride' and re.match('Max|Avg', name) else ''}"
        for each in settings
    )
    passed = [each if each in inputs else f"self.{each}" for each in known if each in (*inputs, *settings, "training")]
    return (
        f"class {name}(paddle.nn.Layer):\n{constructor(known[each] for each in settings)}        super().__init__()\n"
        + "".join(f"        {line}\n" for line in kept)
        + f"\n    def forward(self, {fed}):\n        return {function}({', '.join(passed)})"
    )
