"""Helpers that differ only in a name or two. Their source is written from these tables, as if it were in `runtime`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

_PADS = {"Zero": "constant", "Reflection": "reflect", "Replication": "replicate", "Circular": "circular"}

FUNCTIONS = {
    "{0} = _floating(paddle.{0}, '{0}')": """sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan
        sinh cosh tanh asinh acosh atanh erf erfinv reciprocal lgamma deg2rad rad2deg sinc i0""",
    "{0} = _rounding(paddle.{0}, '{0}')": "floor ceil trunc",
    "{0} = _unary(paddle.{0}, '{0}')": "abs sign sgn",
    "{0} = _binary(paddle.{0}, '{0}')": "fmax fmin hypot gcd lcm",
    "{0} = _bitwise(paddle.{0}, '{0}')": "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
    "{0} = _test(operator.{1}, '{0}')": "ne:ne le:le ge:ge",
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
"""Functions that are also methods: a definition, and the words that it is filled in with."""

PADS = {
    **{f"ConstantPad{n}d": f"(_ConstantPad):\n    rank = {n}" for n in "123"},
    **{f"{kind}Pad{n}d": f'(_Pad):\n    mode, rank = "{mode}", {n}' for kind, mode in _PADS.items() for n in "123"},
}

LAYERS = {
    **{name: f"{name.lower()}: input" for name in ("SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid", "Hardtanh")},
    **{name: f"{name.lower()}: input" for name in ("ELU", "CELU", "RReLU", "GLU", "Threshold", "Fold")},
    **{f"Dropout{n}d": f"dropout{n}d: input" for n in "123"},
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


def functions() -> dict[str, str]:
    """The source of each function, by its name."""
    sources = (form.format(*word.split(":")) for form, words in FUNCTIONS.items() for word in words.split())
    return {source.partition(" ")[0]: source.replace("'", '"') for source in sources}


def constructor(parameters: Iterable[inspect.Parameter]) -> str:
    """The first line of an `__init__`. The defaults are source text."""
    taken = (each.name if each.default is each.empty else f"{each.name}={each.default}" for each in parameters)
    return f"    def __init__({', '.join(['self', *taken])}):\n"


def layer(name: str, signature: inspect.Signature) -> str:
    """The source of a layer, given the signature of its function."""
    function, _, rest = LAYERS[name].partition(": ")
    fed, _, listed = rest.partition("; ")
    inputs, known = [each.partition("=")[0] for each in fed.split(", ")], signature.parameters
    settings = listed.split() or [each for each in known if each not in (*inputs, "training")]
    kept = (
        f'self.register_buffer("{each}", None if {each} is None else {each}.detach())'
        if each.endswith("weight")
        else f"self.{each} = {each}"
        for each in settings
    )
    passed = [each if each in inputs else f"self.{each}" for each in known if each in (*inputs, *settings, "training")]
    return (
        f"class {name}(paddle.nn.Layer):\n{constructor(known[each] for each in settings)}        super().__init__()\n"
        + "".join(f"        {line}\n" for line in kept)
        + f"\n    def forward(self, {fed}):\n        return {function}({', '.join(passed)})"
    )
