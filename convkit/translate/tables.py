"""The rows of the translation: renames, and the calls that are right in plain Paddle.

Whatever else the route knows is a helper in `runtime`, found by its name.
"""

import re

from convkit.translate import tensor_methods


def _same(theirs: str, ours: str, names: str, suffix: str = "") -> dict[str, str]:
    return {f"{theirs}.{name}": f"{ours}.{name}{suffix}" for name in names.split()}


def _helpers(space: str, names: str) -> dict[str, str]:
    return {f"{space}.{name}": name for name in names.split()}


def _all(names: str, value: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), value)


_F, _PADDLE_F = "torch.nn.functional", "paddle.nn.functional"
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")

SPELLINGS = {
    r"torch\.torch": "torch",
    r"torch\.nn\.modules": "torch.nn",
    r"torch\.nn\.(?:activation|\w*norm|normalization|container|conv|dropout|flatten|fold|linear|loss)": "torch.nn",
    r"torch\.nn\.(?:distance|module|padding|pixelshuffle|pooling|rnn|sparse|transformer|upsampling)": "torch.nn",
    r"torch\.nn\.parameter": "torch.nn",
    r"torch\.nn\.PackedSequence": "torch.nn.utils.rnn.PackedSequence",
    r"torch\.nn\.functional\.torch": "torch",
    r"torch\.distributed\.reduce_op": "torch.distributed.ReduceOp",
    r"torch\.functional\.F": _F,
    r"torch\.functional": "torch",
    r"torch\.nn\.parallel\.distributed": "torch.nn.parallel",
    r"torch\.nn\.parallel\.data_parallel\.(\w+)": r"torch.nn.parallel.\1",
    r"torch((?:\.cuda)?\.amp)\.(?:autocast_mode|grad_scaler)": r"torch\1",
    r"torch\.distributions\.(?:normal|categorical|bernoulli)": "torch.distributions",
    r"torch\.utils\.tensorboard\.writer": "torch.utils.tensorboard",
    r"torch\.nn\.utils\.(?:clip_grad|convert_parameters)": "torch.nn.utils",
    r"torch\.nn\.utils\.(spectral_norm|weight_norm)\.(\w+)": r"torch.nn.utils.\2",
    r"(torch\.nn\.init\.(?:\w*uniform|\w*normal|constant|eye|orthogonal))": r"\1_",
    r"torch\.optim\.(?:optimizer|sgd|[rn]?adam|adamw|lbfgs|adamax|rmsprop|adagrad|adadelta)": "torch.optim",
    r"torch\.utils\.data\.(?:dataset|dataloader|sampler|_utils\.collate)": "torch.utils.data",
    r"torch\.autograd\.(?:variable|function|grad_mode)": "torch.autograd",
    r"torch\.autograd\.(no_grad|enable_grad|set_grad_enabled|inference_mode)": r"torch.\1",
    r"torch\.random\.(manual_seed)": r"torch.\1",
    r"torch\.serialization": "torch",
    r"torch\.special\.(erf|erfc|erfinv|expm1|log1p|logit|softmax|log_softmax|logsumexp|xlogy|sinc)": r"torch.\1",
    r"torch\.special\.(digamma|exp2|i0|round)": r"torch.\1",
    r"torch\.special\.expit": "torch.sigmoid",
    r"torch\.special\.gammaln": "torch.lgamma",
    r"torch\.linalg\.matmul": "torch.matmul",
    r"torch\.nn\.NLLLoss2d": "torch.nn.NLLLoss",
    r"torch\.random\.([gs]et_rng_state)": r"torch.\1",
    r"torchvision\.models\.utils\.(load_state_dict_from_url)": r"torch.hub.\1",
    r"torchvision\.transforms\.Scale": "torchvision.transforms.Resize",
    r"torchvision\.transforms\.transforms": "torchvision.transforms",
    r"torchvision\.datasets\.(?:folder|mnist|cifar)": "torchvision.datasets",
    r"torchvision\.models\.(?:vgg|\w+net(?:v2)?)\.(?!model_urls)(\w+)": r"torchvision.models.\1",
}
"""Other paths to the same names."""

SETTINGS = {
    *(f"torch.backends.cudnn.{name}" for name in ("benchmark", "deterministic", "enabled", "allow_tf32")),
    "torch.backends.cuda.matmul.allow_tf32",
}
"""An assignment to one of these is removed, unless the project also reads it."""

RENAMED = {
    **_same(
        "torch", "paddle", "float16 float32 float64 bfloat16 uint8 int8 int16 int32 int64 bool complex64 complex128"
    ),
    **_same("torch", "paddle", "Tensor Size dtype finfo iinfo enable_grad set_grad_enabled is_grad_enabled"),
    **_same("torch", "paddle", "pi inf nan e newaxis"),
    "torch.device": "paddle.device.Device",
    **_same("torch.cuda", "paddle.cuda", "is_available device_count manual_seed manual_seed_all current_device"),
    **_same("torch.cuda", "paddle.cuda", "get_device_name is_bf16_supported memory_allocated max_memory_allocated"),
    **_same("torch.cuda", "paddle.cuda", "memory_reserved get_device_properties reset_peak_memory_stats"),
    **_all("torch.cuda.OutOfMemoryError torch.OutOfMemoryError", "MemoryError"),
    **_same("torch.nn", "paddle.nn", "Sequential Parameter Sigmoid Tanh LogSigmoid Softsign Tanhshrink"),
    **_same("torch.distributed", "paddle.distributed", "ReduceOp is_available"),
    "torch.half": "paddle.float16",
    "torch.float": "paddle.float32",
    "torch.double": "paddle.float64",
    "torch.short": "paddle.int16",
    "torch.int": "paddle.int32",
    "torch.long": "paddle.int64",
    "torch.cfloat": "paddle.complex64",
    "torch.cdouble": "paddle.complex128",
    "torch.nn.Module": "paddle.nn.Layer",
    "torch.jit.ScriptModule": "paddle.nn.Layer",
    "torch.nn.ModuleList": "paddle.nn.LayerList",
    "torch.nn.ModuleDict": "paddle.nn.LayerDict",
    "torch.accelerator.is_available": "paddle.cuda.is_available",
    "torch.accelerator.device_count": "paddle.cuda.device_count",
    "torch.__version__": '"2.13.0"',
    **_all("torch.strided torch.channels_last torch.channels_last_3d torch.contiguous_format", "None"),
    "torch.preserve_format": "None",
}
"""These take the place of torch's wherever they stand. Memory formats change no value, so they are `None`."""

PLAIN = {
    **_same("torch", "paddle", "sqrt rsqrt exp log sin cos tanh erf isnan isinf isfinite", "(input=x)"),
    **_same("torch", "paddle", "zeros_like ones_like randn_like clone imag conj angle inverse", "(input=x)"),
    **_same("torch", "paddle", "t view_as_real view_as_complex is_complex", "(input)"),
    **_same("torch", "paddle", "zeros ones rand randn", "([*])"),
    **_same(_F, _PADDLE_F, "relu6 selu silu mish hardswish gelu softsign tanhshrink", "(input=x)"),
    **_same("torch.linalg", "paddle.linalg", "inv det", "(A=x)"),
    "torch.linalg.cholesky": "paddle.linalg.cholesky(A=x, upper)",
    "torch.linalg.qr": "paddle.linalg.qr(A=x, mode)",
    "torch.diagflat": "paddle.diagflat(input=x, offset)",
    "torch.iinfo": "paddle.iinfo(type=dtype)",
    "torch.finfo": "paddle.finfo(type=dtype)",
    **_same("torch.fft", "paddle.fft", "fft ifft rfft irfft", "(input=x, n, dim=axis, norm)"),
    **_same("torch.fft", "paddle.fft", "fftn ifftn rfftn fft2 ifft2 rfft2", "(input=x)"),
    **_all("torch.matrix_power torch.linalg.matrix_power", "paddle.linalg.matrix_power(input=x, n)"),
    "torch.cholesky": "paddle.linalg.cholesky(input=x, upper)",
    "torch.det": "paddle.linalg.det(input=x)",
    "torch.sigmoid": f"{_PADDLE_F}.sigmoid(input=x)",
    "torch.relu": f"{_PADDLE_F}.relu(input=x)",
    "torch.mean": "paddle.mean(input=x, dim=axis, keepdim)",
    "torch.matmul": "paddle.matmul(input=x, other=y)",
    "torch.mm": "paddle.mm(input, mat2)",
    "torch.bmm": "paddle.bmm(input=x, mat2=y)",
    "torch.kron": "paddle.kron(input=x, other=y)",
    "torch.tensordot": "paddle.tensordot(a=x, b=y, dims=axes)",
    "torch.unsqueeze": "paddle.unsqueeze(input=x, dim=axis)",
    "torch.flatten": "paddle.flatten(input=x, start_dim=start_axis, end_dim=stop_axis)",
    "torch.reshape": "paddle.reshape(input=x, shape)",
    "torch.permute": "paddle.transpose(input=x, dims=perm)",
    "torch.complex": "paddle.complex(real, imag)",
    "torch.polar": "paddle.polar(abs, angle)",
    "torch.bucketize": "paddle.bucketize(input=x, boundaries=sorted_sequence, out_int32, right)",
    "torch.set_default_dtype": "paddle.set_default_dtype(d)",
    "torch.set_printoptions": "paddle.set_printoptions(precision, threshold, edgeitems)",
    "torch.no_grad": "paddle.no_grad()",
    f"{_F}.relu": f"{_PADDLE_F}.relu(input=x)",
    f"{_F}.sigmoid": f"{_PADDLE_F}.sigmoid(input=x)",
    f"{_F}.tanh": "paddle.tanh(input=x)",
    f"{_F}.leaky_relu": f"{_PADDLE_F}.leaky_relu(input=x, negative_slope)",
    f"{_F}.elu": f"{_PADDLE_F}.elu(input=x, alpha)",
    f"{_F}.channel_shuffle": f"{_PADDLE_F}.channel_shuffle(input=x, groups)",
    f"{_F}.logsigmoid": f"{_PADDLE_F}.log_sigmoid(input=x)",
    f"{_F}.softplus": f"{_PADDLE_F}.softplus(input=x, beta, threshold)",
    f"{_F}.softshrink": f"{_PADDLE_F}.softshrink(input=x, lambd=threshold)",
    f"{_F}.hardshrink": f"{_PADDLE_F}.hardshrink(input=x, lambd=threshold)",
    **_same("torch.nn", "paddle.nn", "ReLU ReLU6 SELU SiLU Mish Hardswish Identity", "()"),
    "torch.nn.GELU": "paddle.nn.GELU(approximate)",
    "torch.nn.LeakyReLU": "paddle.nn.LeakyReLU(negative_slope)",
    "torch.nn.ELU": "paddle.nn.ELU(alpha)",
    "torch.nn.Softplus": "paddle.nn.Softplus(beta, threshold)",
    "torch.nn.Softshrink": "paddle.nn.Softshrink(lambd=threshold)",
    "torch.nn.Hardshrink": "paddle.nn.Hardshrink(lambd=threshold)",
    "torch.nn.AlphaDropout": "paddle.nn.AlphaDropout(p)",
    "torch.nn.Flatten": "paddle.nn.Flatten(start_dim=start_axis, end_dim=stop_axis)",
    "torch.nn.ChannelShuffle": "paddle.nn.ChannelShuffle(groups)",
}
"""A call with only these arguments becomes this Paddle call. `[*]` gathers sizes into a list."""

KEPT_METHODS = {
    "torch.Tensor": """
        size(dim) dim() ndimension() item() tolist() detach() detach_() clone() is_contiguous() cpu()
        float() double() half() bfloat16() reshape(shape, *) permute(dims, *)
        repeat(repeats, *) transpose(dim0, dim1) t() flatten(start_dim, end_dim) ravel()
        unsqueeze(dim) squeeze(dim) mean(dim, keepdim) stride(dim) element_size() data_ptr()
        requires_grad_(requires_grad) register_hook(hook) is_floating_point() is_complex() backward() conj() angle()
        sqrt() rsqrt() exp() log() sin() cos() tanh() sigmoid() erf() abs() isnan() isinf() isfinite() inverse()
        kron(y) matrix_power(n)
        matmul(other) mm(mat2) bmm(mat2) pin_memory()
    """,
}
"""Paddle's tensors have these methods too, with the same meaning for these arguments."""

FLOAT_CASTS = ("float", "double", "half", "bfloat16")
"""Methods that both tensors and layers have."""

BACKBONES = (
    "AlexNet",
    "SqueezeNet1_0",
    "SqueezeNet1_1",
    "MobileNet_V2",
    *(f"DenseNet{n}" for n in (121, 161, 169, 201)),
)

HELPERS = {
    **_helpers("torch", "relu relu_ softmax log_softmax prelu conv1d conv2d conv3d conv_transpose1d conv_transpose2d"),
    **_helpers("torch", "numel clone bernoulli is_floating_point is_tensor no_grad inference_mode autocast"),
    **_helpers("torch", "cosine_similarity pairwise_distance pixel_shuffle get_default_dtype max_pool2d"),
    **_helpers("torch", "pixel_unshuffle avg_pool1d adaptive_avg_pool1d conv_transpose3d bilinear slogdet logdet"),
    **_helpers("torch", "broadcast_tensors pinverse"),
    **_helpers("torch.Tensor", "relu softmax log_softmax slogdet logdet"),
    **_all("torch.svd torch.Tensor.svd", "svd_with_v"),
    "torch.qr": "older_qr",
    "torch.jit.annotate": "_annotated",
    "torch._assert": "_asserted",
    **_all("torch.quantization.fuse_modules torch.ao.quantization.fuse_modules", "_fuse_modules"),
    **_all("torch.nn.attention.sdpa_kernel torch.backends.cuda.sdp_kernel", "plainly"),
    **_all("torch.profiler.record_function torch.autograd.profiler.record_function", "plainly"),
    "torch.nn.attention.SDPBackend": "SDPBackend",
    "torch.hub._get_torch_home": "_download_cache",
    "torch.hub.get_dir": "hub_dir",
    "torch.range": "inclusive_range",
    "torch.autograd.backward": "backward_all",
    "torch.accelerator.set_device_index": "set_device",
    **_all("torch.use_deterministic_algorithms torch._C._log_api_usage_once", "nothing"),
    **_helpers(_F, "sigmoid tanh relu_ pdist multi_head_attention_forward"),
    **_helpers("torch.nn", "DataParallel SyncBatchNorm _BatchNorm _InstanceNorm _NormBase _ConvNd _Loss _WeightedLoss"),
    **_helpers("torch.nn.Module", "to cuda state_dict load_state_dict parameters"),
    **_helpers("torch.nn.init", "_calculate_fan_in_and_fan_out _calculate_correct_fan"),
    **_helpers("torch.nn.parallel", "DataParallel DistributedDataParallel data_parallel"),
    **_helpers("torch.utils.tensorboard", "SummaryWriter"),
    **_helpers("torch.autograd", "Variable grad Function"),
    **_helpers("torch.cuda", "set_device synchronize empty_cache"),
    **_helpers("torch.amp", "autocast GradScaler"),
    **_helpers("torch.cuda.amp", "autocast GradScaler"),
    **_helpers("torch.optim", "Optimizer"),
    **_helpers("torch.hub", "load_state_dict_from_url"),
    **_helpers("torch.multiprocessing", "spawn"),
    **_helpers("torch.accelerator", "current_accelerator"),
    **_helpers("torch.utils.checkpoint", "checkpoint"),
    **_helpers("torch.utils.data.distributed", "DistributedSampler"),
    **_helpers("torchvision.utils", "make_grid save_image"),
    **{
        f"torch.cuda.{kind}Tensor": f"Cuda{kind}Tensor"
        for kind in ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool")
    },
    **{f"torch.nn.utils._{name}": f"as_{name}" for name in ("single", "pair", "triple")},
    "torch.nn.utils._ntuple": "as_tuples",
    **{f"torch.Tensor.__{name}__": f"op_{name}" for name in _ARITHMETIC},
    **{f"torch.Tensor.__i{name}__": f"op_i{name}" for name in _ARITHMETIC},
    **{f"torch.Tensor.__{name}__": f"op_{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge", "contains")},
    "torch.Tensor.__getitem__": "reading",
    "torch.Tensor.__setitem__": "writing",
    "torch.Tensor.__bool__": "truth",
    **_all("torch.Tensor.__float__ torch.Tensor.__int__", "op_number"),
    **_all("torch.compile torch.jit.script torch.jit.ignore torch.jit.unused torch.jit.export", "as_it_is"),
    **_all("torch.set_num_threads torch.set_float32_matmul_precision torch.autograd.set_detect_anomaly", "nothing"),
    **_all("torch.backends.mps.is_available torch.mps.is_available torch.xpu.is_available", "unavailable"),
    **_all("torch._C._is_tracing torch.compiler.is_compiling", "unavailable"),
    **_all("torch.jit.is_scripting torch.jit.is_tracing torch.onnx.is_in_onnx_export", "unavailable"),
    **_all(" ".join(f"torchvision.models.ResNet{depth}_Weights" for depth in (18, 34, 50, 101, 152)), "Weights"),
    **_all(
        " ".join(f"torchvision.models.VGG{n}{bn}_Weights" for n in (11, 13, 16, 19) for bn in ("", "_BN")), "Weights"
    ),
    **{f"torchvision.models.{name}_Weights": "Weights" for name in BACKBONES},
    **{f"torch.nn.Module.{name}": f"layer_{name}" for name in FLOAT_CASTS},
    "torch.Tensor.__array_wrap__": "through_numpy",
    **dict.fromkeys(SETTINGS, "settings"),
    "torch.device": "named_device",
    **_all("torch.jit.script_method torch.jit._overload_method torch.fx.wrap", "as_it_is"),
    f"{_F}.unfold": "unfold_patches",
    "torch.nn.Module.type": "tensor_type",
    "torch.nn.Module.train": "layer_train",
    "torch.nn.Module.eval": "layer_eval",
    "torch.nn.utils.clip_grad_norm": "clip_grad_norm_",
    "torch.optim.lr_scheduler._LRScheduler": "LRScheduler",
    "torch.utils.model_zoo.load_url": "load_state_dict_from_url",
    "torchvision.models.vgg.model_urls": "_vgg_urls",
    "torchvision.models.resnet.model_urls": "_resnet_urls",
}
"""Helpers that also serve under another name."""

NOT_IN_TORCH = re.compile(
    r"""torch\.(Cuda\w+|load_state_dict_from_url|view|view_as|expand|expand_as|reshape_as|unfold|inclusive_range|hub_dir)
    | torch\.(?!(a?(sin|cos|tan)h?|abs|ceil|clamp\w*|clip|erfc?|exp|exp2|expm1|floor|frac|index_put|log(2|10|1p|it)?
        |nan_to_num|neg|negative|reciprocal|round|r?sqrt|sigmoid|square|trunc|xlogy|addmv)_$)[a-z0-9_]+_
    | torch\.distributed\.(spawn|data_parallel|\w*DataParallel|SyncBatchNorm)
    | torch\.nn\.utils\.(\w*state_dict|parameters|layer_\w+) | torch\.nn\.multi_head\w+
    | torch\.nn\.functional\.unfold_patches | torch\.linalg\.(svd_with_v|older_qr|logdet|pinverse)
    | torchvision\.transforms\.[a-z]\w+ | torchvision\.transforms\.functional\.(?!InterpolationMode)[A-Z]\w+
    | torchvision\.datasets\.(make_grid|save_image) | torchvision\.models\.Weights""",
    re.VERBOSE,
)
"""A runtime module serves whole namespaces, and these of its names are not in them."""

MISSING_METHODS = {
    *(f"torch.Tensor.{name}" for name in tensor_methods.NAMES.split()),
    *(f"torch.nn.Module.register_{name}_hook" for name in ("backward", "full_backward", "full_backward_pre")),
    *(f"torch.nn.Module.{name}" for name in ("share_memory", "to_empty", "register_load_state_dict_post_hook")),
}
"""torch's methods. One that has no rule is a gap wherever its object is taken for a tensor or a layer."""

MISSING_ATTRIBUTES = {"H", "mH", "is_cpu", "is_meta", "is_mps", "nbytes", "volatile", "retains_grad"}
NEEDS_TORCH = r"timm|apex|kornia|lightning|pytorch_\w+|\w+_pytorch|torch(audio|text|metrics|info|summary|_\w+)|xformers"
NEEDS_TORCH += r"|flash_attn|deepspeed|fairscale"
QUOTED_TYPES = {"torch.nn.Module": "paddle.nn.Layer", "torch.Tensor": "paddle.Tensor"}
TEXT_METHODS = {"to", "type", "norm", "cuda", "scatter_reduce", "scatter_reduce_"}
"""The tensor methods that take a string; any other that is given one belongs to some other object."""

# What `kinds.py` knows of results.
TENSOR_NAMESPACES = ("torch", _F, "torch.linalg", "torch.fft")
FLOAT_LAYERS = re.compile(r"torch\.nn\.(Conv|Linear|\w*Norm|\w*Pool|LSTM|GRU|RNN|Multihead|\w*LU|Sequential|Dropout)")
TELLTALE_METHODS = set(re.findall(r"\w+", "unsqueeze permute contiguous float long detach masked_fill cuda softmax"))
NOT_TENSOR_RESULTS = set(
    re.findall(
        r"\w+",
        """load save device Size finfo iinfo no_grad enable_grad set_grad_enabled manual_seed Generator compile equal
        allclose backward register_hook stride element_size data_ptr ndimension autocast inference_mode""",
    )
)
FLOAT_RESULTS = set(
    re.findall(
        r"\w+",
        """float double half rand randn zeros ones empty eye linspace randn_like rand_like FloatTensor Tensor
        sigmoid tanh softmax log_softmax exp log sqrt rsqrt sin cos mean std var norm erf matmul mm bmm einsum relu""",
    )
)
SAME_DTYPE_RESULTS = set(
    re.findall(
        r"\w+",
        """view reshape permute transpose t contiguous flatten squeeze unsqueeze expand expand_as view_as repeat clone
        detach sum abs pow clamp masked_fill split chunk unbind zeros_like ones_like cpu cuda mul add sub div flip roll
        cumsum square gather tril triu""",
    )
)
MAY_SHARE = re.compile(
    r"""view\w*|reshape\w*|(un)?flatten|ravel|(un)?squeeze|t|transpose|swap\w+|permute|narrow|select|diagonal|move\w+
    |expand\w*|broadcast\w+|unfold|as_\w+|from_numpy|numpy|\w*split\w*|chunk|unbind|meshgrid|atleast_\w+|real|imag|adjoint
    |detach|contiguous|to|type\w*|cpu|cuda|float|double|half|bfloat16|long|int|bool|byte|\w*dropout\w*|\w*Tensor|\w+_""",
    re.VERBOSE,
)
"""The functions and methods whose result may share the memory of their first argument."""

ACTIVATIONS = re.compile(r"(?!glu|prelu)\w*lu6?|mish|hard\w+|threshold")
"""The functions that take `inplace`."""

MAKERS = re.compile(
    r"torch\.nn\.(Conv|Linear|\w*Norm|\w*Pool|Embedding|LSTM|GRU|RNN|Upsampl|\w+Pad|Pixel|Sigmoid|Tanh|GELU|PReLU|Soft)"
)
"""The layers that always give a new tensor."""

UFUNCS = re.compile(
    r"numpy\.(a?bs|absolute|(arc)?(sin|cos|tan)h?|exp|log(2|10|1p)?|sqrt|square|power|sign|floor|ceil|m(ax|in)imum)"
)
"""NumPy's elementwise functions, which give a tensor for one of torch's."""
MODEL_NAMES = re.compile(
    r"(?i)\w*(model|module|net|network|encoder|decoder|generator|discriminator|backbone)_?[a-z]?\d*"
)
"""What people call a layer, where a method's meaning depends on whether its object is one."""
PADDLES_OWN = {"sublayers", "named_sublayers", "full_name", "astype", "backward", "add_parameter", "clear_gradients"}
"""Methods of Paddle's layers that torch's lack. They would hide a sublayer or a parameter of the same name."""
