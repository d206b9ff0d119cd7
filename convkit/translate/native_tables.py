"""The rows that the native style adds to `tables`: Paddle's own layers, functions and optimizers.

A row is Python in terms of torch's parameters, whose names and defaults come from the exact style's helper:
`call; condition`. It applies if the condition is known to hold and every other argument has its default.
A keyword is left out where torch's defaults give its value, unless a `!` follows its name.
A condition may also use the facts of `Survey`. A call that no row fits is written as in the exact style.
"""

import re

_NN, _F, _COMPAT = "paddle.nn", "paddle.nn.functional", "paddle.compat"
_BIAS = "bias_attr=None if bias else False"
_AFFINE = "weight_attr=None if affine else False, bias_attr=None if affine else False"
_WINDOW = "kernel_size, stride=stride, padding=padding"
_SAME = "not pads_same or dilation == 1 or padding != 'same'"  # Paddle's "same" ignores dilation
_FITS = "not ceil_mode or (padding == 0 and (stride is None or kernel_size >= stride))"
_RECURRENT = (
    "input_size, hidden_size, num_layers=num_layers, direction='bidirect' if bidirectional else 'forward', "
    "time_major!=not batch_first, dropout=dropout"
)
_RESIZE = "size=size, scale_factor=scale_factor, mode=mode, align_corners=bool(align_corners)"
_RESIZES = "not resizes_oddly or mode in ('nearest', 'linear', 'bilinear', 'trilinear')"
_ADAM = "parameters=params, learning_rate=lr, beta1=betas[0], beta2=betas[1], epsilon=eps"
_HAS_AXES = "dim not in (0, -1, (0,), (-1,), [0], [-1])"
_CLASSES = "weight=weight, ignore_index=ignore_index, reduction=reduction"
_DEVICE = "dtype=dtype, device=device, requires_grad=requires_grad"

LAYERS = {
    "Linear": f"{_NN}.Linear(in_features, out_features, {_BIAS})",
    "LayerNorm": f"{_NN}.LayerNorm(normalized_shape, epsilon=eps, elementwise_affine=elementwise_affine, bias=bias)",
    "GroupNorm": f"{_NN}.GroupNorm(num_groups, num_channels, epsilon=eps); not writes"
    " | ScaledGroupNorm(num_groups, num_channels, epsilon=eps, affine=affine)",
    "Embedding": f"{_NN}.Embedding(num_embeddings, embedding_dim)"
    " | PaddedEmbedding(num_embeddings, embedding_dim, padding_idx)",
    "PReLU": f"{_NN}.PReLU(num_parameters=num_parameters, init=init)",
    **{name: f"{_NN}.{name}({_RECURRENT})" for name in ("LSTM", "GRU")},
    "RNN": f"{_NN}.SimpleRNN({_RECURRENT}, activation=nonlinearity)",
    "MultiheadAttention": f"{_COMPAT}.nn.MultiheadAttention(embed_dim, num_heads, dropout=dropout, bias=bias, "
    "kdim=kdim, vdim=vdim, batch_first=batch_first)",
    **{name: f"{_NN}.{name}()" for name in ("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid")},
    "LeakyReLU": f"{_NN}.LeakyReLU(negative_slope)",
    **{name: f"{_NN}.{name}(alpha=alpha)" for name in ("ELU", "CELU")},
    "Hardtanh": f"{_NN}.Hardtanh(min_val, max_val)",
    "GLU": f"{_NN}.GLU(dim)",
    "Softmax": f"{_COMPAT}.nn.Softmax(); dim is None and not takes_logs | {_NN}.Softmax(axis=dim); not takes_logs"
    " | UnclippedSoftmax(dim)",
    "LogSoftmax": "UnclippedLogSoftmax(dim)",
    "Dropout2d": f"{_NN}.Dropout2D(p); not writes | PassingDropout2D(p)",
    "Dropout3d": f"{_NN}.Dropout3D(p); not writes",
    "Dropout": f"{_NN}.Dropout(p); not writes | PassingDropout(p)",
    "Upsample": f"{_NN}.Upsample({_RESIZE}); {_RESIZES}",
    "UpsamplingNearest2d": f"{_NN}.UpsamplingNearest2D(size=size, scale_factor=scale_factor)",
    "UpsamplingBilinear2d": f"{_NN}.Upsample(size, scale_factor=scale_factor, mode='bilinear', align_corners=True)",
    "PixelShuffle": f"{_NN}.PixelShuffle(upscale_factor)",
    "PixelUnshuffle": f"{_NN}.PixelUnshuffle(downscale_factor)",
    "Unfold": f"{_COMPAT}.nn.Unfold(kernel_size, dilation=dilation, padding=padding, stride=stride)",
    "Unflatten": f"{_NN}.Unflatten(dim, unflattened_size)",
    **{name: f"{_NN}.{name}(reduction=reduction)" for name in ("MSELoss", "L1Loss")},
    "SmoothL1Loss": f"{_NN}.SmoothL1Loss(reduction=reduction)",
    "NLLLoss": f"{_NN}.NLLLoss({_CLASSES}); reduction == 'none' | ReducedNLLLoss({_CLASSES})",
    "CrossEntropyLoss": f"UnclippedCrossEntropy({_CLASSES})",
}

FUNCTIONS = {
    **{name: f"{_F}.{name}(input)" for name in ("relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid")},
    "leaky_relu": f"{_F}.leaky_relu(input, negative_slope)",
    **{name: f"{_F}.{name}(input, alpha=alpha)" for name in ("elu", "celu")},
    "hardtanh": f"{_F}.hardtanh(input, min_val, max_val)",
    "gelu": f"{_F}.gelu(input, approximate=approximate == 'tanh')",
    "glu": f"{_F}.glu(input, axis=dim)",
    **{f"dropout{n}": f"{_F}.dropout{n}(input, p, training=training); not writes" for n in ("2d", "3d")},
    "dropout": f"{_F}.dropout(input, p, training=training); not writes | passing_dropout(input, p, training)",
    "linear": f"{_COMPAT}.nn.functional.linear(input, weight, bias=bias)",
    "pad": f"{_COMPAT}.nn.functional.pad(input, pad, mode=mode, value=value or 0.0); "
    "not crops and not tensor_pad and (not pads_round or mode != 'circular')",
    "unfold": f"{_COMPAT}.nn.functional.unfold(input, kernel_size, dilation=dilation, padding=padding, stride=stride)",
    "normalize": f"{_F}.normalize(input, p=p, axis=dim); {_HAS_AXES} | unit(input, p, dim, eps)",
    "layer_norm": f"{_F}.layer_norm(input, normalized_shape, weight=weight, bias=bias, epsilon=eps)",
    **dict.fromkeys(("interpolate", "upsample"), f"{_F}.interpolate(input, {_RESIZE}); {_RESIZES}"),
    "pixel_shuffle": f"{_F}.pixel_shuffle(input, upscale_factor)",
    "embedding": f"{_F}.embedding(input, weight)",
    "one_hot": f"{_F}.one_hot(input, num_classes).astype('int64')",
    "cosine_similarity": "cosine(x1, x2, dim, eps)",
    **{name: f"{_F}.{name}(input, target, reduction=reduction)" for name in ("mse_loss", "l1_loss", "smooth_l1_loss")},
    "nll_loss": f"{_F}.nll_loss(input, target, {_CLASSES}); reduction == 'none'"
    f" | reduced_nll(input, target, {_CLASSES})",
    "cross_entropy": f"reduced_nll(unclipped_log_softmax(input, 1), target, {_CLASSES})",
    "scaled_dot_product_attention": f"{_COMPAT}.nn.functional.scaled_dot_product_attention(query, key, value, "
    "dropout_p=dropout_p, is_causal=is_causal, scale=scale)",
}


def _mended(row: str, helper: str) -> str:
    """The row, with Paddle's class passed through a helper that derives from it."""
    return f"{helper}({row.replace('(', ')(', 1)}"


for _n in "123":
    _CONV = f"{_WINDOW}, dilation=dilation, groups=groups"
    _BACK = f"{_CONV}, output_padding=output_padding"
    _AVG = f"{_WINDOW}, exclusive!=not count_include_pad); not ceil_mode"
    _UNPADDED = f"{_WINDOW}, ceil_mode=ceil_mode); padding == 0 and ({_FITS})"
    _PAD = f"{_NN}.Pad{_n}D(padding"
    LAYERS |= {
        f"Conv{_n}d": f"{_NN}.Conv{_n}D(in_channels, out_channels, {_CONV}, padding_mode=padding_mode, "
        f"{_BIAS}); {_SAME}",
        f"ConvTranspose{_n}d": f"{_NN}.Conv{_n}DTranspose(in_channels, out_channels, {_BACK}, {_BIAS})",
        f"BatchNorm{_n}d": f"{_NN}.BatchNorm{_n}D(num_features, momentum=1 - momentum, epsilon=eps, {_AFFINE})",
        f"InstanceNorm{_n}d": f"{_NN}.InstanceNorm{_n}D(num_features, epsilon=eps, {_AFFINE.replace('=', '!=')})",
        f"MaxPool{_n}d": f"{_NN}.MaxPool{_n}D({_WINDOW}, ceil_mode=ceil_mode); {_FITS}",
        f"AvgPool{_n}d": f"{_NN}.AvgPool{_n}D({_UNPADDED} | {_NN}.AvgPool{_n}D({_AVG}",
        f"AdaptiveAvgPool{_n}d": f"{_NN}.AdaptiveAvgPool{_n}D(output_size)",
        f"AdaptiveMaxPool{_n}d": f"{_NN}.AdaptiveMaxPool{_n}D(output_size)",
        f"ZeroPad{_n}d": f"{_PAD})",
        f"ConstantPad{_n}d": f"{_PAD}, value=value)",
        f"ReflectionPad{_n}d": f"{_PAD}, mode='reflect')",
        f"ReplicationPad{_n}d": f"{_PAD}, mode='replicate')",
    }
    _NORM = _mended(LAYERS[f"BatchNorm{_n}d"], "unbiased")
    LAYERS[f"BatchNorm{_n}d"] = f"{_NORM}; not trains | buffered({_NORM})"
    _HELD = "input, weight, bias=bias"
    FUNCTIONS |= {
        f"conv{_n}d": f"{_F}.conv{_n}d({_HELD}, {_CONV.removeprefix('kernel_size, ')}); {_SAME}",
        f"conv_transpose{_n}d": f"{_F}.conv{_n}d_transpose({_HELD}, {_BACK.removeprefix('kernel_size, ')})",
        f"max_pool{_n}d": f"{_F}.max_pool{_n}d(input, {_WINDOW}, ceil_mode=ceil_mode); {_FITS}"
        f" | indexed({_F}.max_pool{_n}d(input, {_WINDOW}, return_mask!=True)); return_indices is True",
        f"avg_pool{_n}d": f"{_F}.avg_pool{_n}d(input, {_UNPADDED} | {_F}.avg_pool{_n}d(input, {_AVG}",
        f"adaptive_avg_pool{_n}d": f"{_F}.adaptive_avg_pool{_n}d(input, output_size)",
        f"adaptive_max_pool{_n}d": f"{_F}.adaptive_max_pool{_n}d(input, output_size)",
    }

for _name in ("Conv1d", "ConvTranspose1d", "Conv3d", *(name for name in LAYERS if name.endswith("Pad1d"))):
    _call, _, _condition = LAYERS[_name].partition("; ")
    LAYERS[_name] = f"{_call}; has_batches and ({_condition or True}) | {_mended(LAYERS[_name], 'any_batch')}"

_UNARY = "abs sign floor ceil round reciprocal log2 log10 log1p expm1 tan asin acos atan sinh cosh square neg erfinv"
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "multiply": "*", "div": "/", "true_divide": "/", "eq": "=="}
_OPERATORS |= {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NORM, _IS_ORDER = "paddle.linalg.vector_norm", "p not in ('fro', 'nuc', None)"
_CASTS = {"long": "int64", "int": "int32", "bool": "bool", "byte": "uint8"}

TENSORS = {
    **{name: f"paddle.{name}(input)" for name in _UNARY.split()},
    **{name: f"input {sign} other; not whole_input and not whole_other" for name, sign in _OPERATORS.items()},
    **{
        name: f"input {_OPERATORS[name]} other; not whole_input and not whole_other | mixed('{name}', input, other)"
        for name in ("add", "sub", "mul")
    },
    **{name: f"paddle.{name}(input, other)" for name in ("maximum", "minimum", "logical_and", "logical_or")},
    **{name: f"paddle.{name}(input, axis=dim, keepdim=keepdim)" for name in ("sum", "amax", "amin", "logsumexp")},
    "mean": "paddle.mean(input, axis=dim, keepdim=keepdim)",
    **{
        name: f"paddle.{name}(input, axis=dim, keepdim=keepdim); not keepdim or (dim is not None and {_HAS_AXES})"
        f" | any_rank(paddle.{name}, input, axis=dim, keepdim=keepdim)"
        for name in ("argmax", "argmin")
    },
    **{
        name: f"paddle.{name}(input, axis=dim, unbiased=unbiased, keepdim=keepdim); "
        "dim is not True and dim is not False"
        for name in ("std", "var")
    },
    **{
        name: f"paddle.a{name}(input) | paddle.{name}imum(input, dim); tensor_dim"
        f" | extreme(paddle.arg{name}, input, dim, keepdim=keepdim)"
        for name in ("max", "min")
    },
    **dict.fromkeys(
        ("clamp", "clip"), "paddle.clip(input, min=min, max=max); not (whole_input or tensor_min or tensor_max)"
    ),
    "clamp_min": "paddle.clip(input, min=min); not (whole_input or tensor_min)",
    "pow": "input ** exponent; not whole_input",
    "norm": f"{_NORM}(input, axis=dim, keepdim=keepdim); {_HAS_AXES}"
    f" | {_NORM}(input, p, axis=dim, keepdim=keepdim); {_HAS_AXES} and {_IS_ORDER}"
    f" | any_rank({_NORM}, input, axis=dim, keepdim=keepdim)"
    f" | any_rank({_NORM}, input, p, axis=dim, keepdim=keepdim); {_IS_ORDER}",
    "cumsum": "paddle.cumsum(input, dim); not whole_input",
    "sort": f"{_COMPAT}.sort(input, dim, descending=descending, stable=True)",
    "split": f"{_COMPAT}.split(tensor, split_size_or_sections, dim=dim)",
    "chunk": "pieces(input, chunks, axis=dim)",
    "unbind": "paddle.unbind(input, axis=dim)",
    "transpose": "input.transpose(dim0, dim1)",
    "squeeze": "paddle.squeeze(input, axis=dim); dim != ()",
    "unflatten": "paddle.unflatten(input, dim, sizes)",
    "narrow": "paddle.narrow(input, dim, start, length)",
    "flip": "paddle.flip(input, axes) | paddle.flip(input, dims)",
    "roll": "paddle.roll(input, shifts, axis=dims)",
    "repeat_interleave": "paddle.repeat_interleave(input, repeats, axis=dim); repeats is not None",
    **{name: f"paddle.{name}(input, diagonal=diagonal)" for name in ("tril", "triu")},
    "masked_fill": "paddle.masked_fill(input, mask, value); plain_value | masked(input, mask, value)",
    "gather": "paddle.take_along_axis(input, index, dim, broadcast=False)",
    "scatter": "paddle.put_along_axis(input, index, src, dim, broadcast!=False); src.__class__ in (int, float)",
    "index_select": "paddle.index_select(input, index, dim)",
    "softmax": f"{_COMPAT}.nn.functional.softmax(input); dim is None and not takes_logs"
    f" | {_F}.softmax(input, axis=dim); not takes_logs | unclipped_log_softmax(input, dim).exp()",
    "log_softmax": "unclipped_log_softmax(input, dim)",
    "relu": f"{_F}.relu(input)",
    "addmm": "input + mat1 @ mat2 | paddle.addmm(input, mat1, mat2, beta=beta, alpha=alpha)",
    "baddbmm": "input + batch1 @ batch2 | paddle.baddbmm(input, batch1, batch2, beta=beta, alpha=alpha)",
    "mv": "input @ vec",
    "dot": "input @ tensor",
    "outer": "paddle.outer(input, vec2)",
    "topk": "topmost(input, k, dim, largest)",
    "nonzero": "paddle.nonzero(input)",
    "logical_not": "paddle.logical_not(input)",
    **{name: f"paddle.{name}(input, axis=dim, keepdim=keepdim); whole_input" for name in ("all", "any")},
    "numel": "int(input.size)",
    "nelement": "int(input.size)",
}
"""Both functions and methods."""

METHODS = {
    **{
        name: f"input.astype('{dtype}'); whole_input | input.detach().astype('{dtype}')"
        for name, dtype in _CASTS.items()
    },
    **dict.fromkeys(("view_as", "reshape_as"), "input.reshape(other.shape)"),
    "type_as": "input.astype(other.dtype)",
    "expand": "input.expand(sizes); not near_write or spent",
    "expand_as": "input.expand_as(other); not near_write or spent",
    "contiguous": "input; not near_write",
    **{name: f"input.{name}(sizes, {_DEVICE})" for name in ("new_zeros", "new_ones")},
    "new_empty": f"input.new_zeros(sizes, {_DEVICE})",
    "new": "paddle.zeros(args, input.dtype); sized",
    "type": "input.astype(args); typed",
    "zero_": "input.zero_(); setup | paddle.zeros_like(input); spent",
    "fill_": "input.fill_(value); setup and not tensor_value | paddle.full_like(input, value); spent",
    "normal_": "input.normal_(mean, std); setup or spent",
    "uniform_": "input.uniform_(a, b); setup or spent",
    "mul_": "input.scale_(other); setup and not tensor_other",
    "copy_": "input.copy_(src.astype(input.dtype).expand_as(input)); setup",
    "numpy": "input.numpy(); not near_write and not in_layer",
}

CREATION = {
    **dict.fromkeys(("cat", "concat"), "paddle.concat(tensors, axis=dim)"),
    "stack": "paddle.stack(tensors, axis=dim)",
    **{
        f"{name}_mean": f"(paddle.{name}(input, axis=dim, unbiased=unbiased, keepdim=keepdim), "
        "paddle.mean(input, axis=dim, keepdim=keepdim)); dim is not True and dim is not False"
        for name in ("std", "var")
    },
    "where": "paddle.where(condition, input, other); input is not None",
    "einsum": "paddle.einsum(equation, *operands); equation == equation.lower()"
    " and (',' in equation or not near_write)",
    **{n: f"paddle.{n}(sizes, {_DEVICE}) | paddle.{n}(size, {_DEVICE})" for n in ("zeros", "ones", "rand", "randn")},
    "full": f"paddle.full(size, fill_value, {_DEVICE}); dtype is not None or fill_value.__class__ is float",
    "full_like": f"paddle.full_like(input, fill_value, {_DEVICE})",
    "as_tensor": "paddle.to_tensor(data, dtype=dtype); not near_write and not tensor_data",
    "cdist": "paddle.cdist(x1, x2, p=p, compute_mode='donot_use_mm_for_euclid_dist')",
    "empty": f"paddle.zeros(sizes, {_DEVICE})",
    **{name: f"paddle.{name}(input, {_DEVICE})" for name in ("zeros_like", "ones_like", "rand_like", "randn_like")},
    "randint": "paddle.randint(low, high, size, dtype=dtype); size is not None and high is not None",
    "arange": f"paddle.arange(start, end=end, step=step, {_DEVICE})",
    "linspace": "paddle.linspace(start, end, steps, dtype=dtype, device=device)",
    "eye": f"paddle.eye(n, num_columns=m, {_DEVICE})",
    "tensor": f"paddle.tensor(data, {_DEVICE})",
    "manual_seed": "paddle.seed(seed)",
    "save": "paddle.save(obj, f); not downloads",
    "load": "paddle.load(f); not downloads",
}

_INIT = {"uniform_": "a=a, b=b", "normal_": "mean=mean, std=std", "constant_": "val", "ones_": "", "zeros_": ""}
_INIT |= dict.fromkeys(("xavier_uniform_", "xavier_normal_", "orthogonal_"), "gain=gain")
_INIT |= dict.fromkeys(("kaiming_uniform_", "kaiming_normal_"), "a=a, mode=mode, nonlinearity=nonlinearity")
_INIT |= {"trunc_normal_": "mean=mean, std=std, a=a, b=b"}
_SCHEDULES = {"StepLR": "StepDecay, step_size, gamma=gamma", "MultiStepLR": "MultiStepDecay, milestones, gamma=gamma"}
_SCHEDULES |= {"ExponentialLR": "ExponentialDecay, gamma", "LambdaLR": "LambdaDecay, lr_lambda"}
_SCHEDULES |= {"CosineAnnealingLR": "CosineAnnealingDecay, T_max, eta_min=eta_min"}
_DECAY = "weight_decay=float(weight_decay)"

ROWS = {
    **{f"torch.nn.{name}": row for name, row in LAYERS.items()},
    **{f"torch.nn.functional.{name}": row for name, row in FUNCTIONS.items()},
    **{f"torch.nn.functional.{name}": TENSORS[name] for name in ("softmax", "log_softmax")},
    **{f"torch.{name}": row for name, row in (TENSORS | CREATION).items()},
    **{f"torch.Tensor.{name}": row for name, row in (TENSORS | METHODS).items()},
    **{
        f"torch.nn.init.{name}": f"{_NN}.init.{name}(tensor, {rest}); unused"
        f" | returning({_NN}.init.{name})(tensor, {rest})"
        for name, rest in _INIT.items()
    },
    **{
        f"torch.optim.lr_scheduler.{name}": f"scheduled(optimizer, paddle.optimizer.lr.{rest})"
        for name, rest in _SCHEDULES.items()
    },
    "torch.optim.SGD": f"paddle.optimizer.SGD(parameters=params, learning_rate=lr, {_DECAY})"
    " | paddle.optimizer.Momentum(parameters=params, learning_rate=lr, momentum!=momentum, "
    f"use_nesterov=nesterov, {_DECAY})",
    "torch.optim.Adam": f"paddle.optimizer.Adam({_ADAM}, {_DECAY}, amsgrad=amsgrad)",
    "torch.optim.AdamW": f"paddle.optimizer.AdamW({_ADAM}, {_DECAY}, amsgrad=amsgrad)",
    "torch.nn.utils.clip_grad_norm_": f"{_NN}.utils.clip_grad_norm_(parameters, max_norm, norm_type=norm_type)",
    "torch.nn.Module.state_dict": "layer.state_dict(); not subscripted",
}

IGNORED = {"map_location", "weights_only", "foreach", "fused", "memory_format", "_stacklevel", "sparse"}
"""Arguments that change no value."""

ATTRIBUTES = {
    name: f"_{name}" for name in ("in_channels", "out_channels", "kernel_size", "stride", "dilation", "groups")
}
"""What Paddle's convolutions call the settings that code may read."""

STATE = {
    "Linear": "",
    "Conv": "_conv_forward transposed _output_padding",
    "BatchNorm": "running_mean running_var num_batches_tracked reset_running_stats",
    "InstanceNorm": "weight running_mean running_var",
    "PReLU": "weight",
    "LSTM|GRU|RNN": "all_weights _all_weights _flat_weights",
    "Embedding": "from_pretrained",
}
"""Attributes that torch's layers have and Paddle's lack, beside their arguments and `reset_parameters`."""

BASES = {
    "Conv": "self.kernel_size, self.stride = tuple(self._kernel_size), tuple(self._stride)\n"
    "self.dilation, self.padding_mode = tuple(self._dilation), padding_mode\n"
    "self.padding = (padding,) * len(self.stride) if isinstance(padding, int) else padding\n"
    "self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups",
    "BatchNorm": "self.num_features, self.eps, self.momentum, self.affine = num_features, eps, momentum, affine\n"
    "vars(self).update(track_running_stats=True, running_mean=self._mean, running_var=self._variance)",
    "Embedding": "vars(self).update(num_embeddings=num_embeddings, embedding_dim=embedding_dim)",
    "LayerNorm": "self.normalized_shape, self.eps = tuple(self._normalized_shape), eps",
    "GroupNorm": "self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine",
}
"""The layers that code may derive from, and how they get the attributes that a subclass reads."""

OPTIMIZER_STATE = {"param_groups", "add_param_group", "defaults", "get_last_lr", "get_lr", "base_lrs"}

LAYOUT_BLIND = re.compile(
    r"(\w*normal|\w*uniform|constant|ones|zeros?|fill|orthogonal|mul|requires_grad)_?|dtype|device"
)
"""What can be done with a weight without knowing which of its axes is which."""

SETTINGS_NAMES = re.compile(r"(?i).*(args?|opts?|options?|cfg|conf(ig)?|h?params?|hps?|settings?|flags)")
"""What people call an object that holds settings, and is no layer."""
