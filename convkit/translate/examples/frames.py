"""The lines around an example whose op is not a plain call on tensors.

In a frame, `{op}` is the name, `{arguments}` are the example's, and `{more}` is the same after a comma.
The example's tensors are `x0`, `x1` and so on, and `{inputs}` names those of its `inputs`.
Lines above `---` build the model, and the rest are its `forward`.
"""

import re

from convkit.translate import tables
from convkit.translate.examples.rows import by_name

_SCHEDULES, _DATA = "torch.optim.lr_scheduler", "torch.utils.data"
_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_BINARY |= {"and": "&", "or": "|", "xor": "^"}
_TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

OPERATORS = {
    **{f"__{name}__": f"return {{0}} {sign} {{1}}" for name, sign in (_BINARY | _TESTS).items()},
    **{f"__i{name}__": f"alias = {{0}}\n{{0}} {sign}= {{1}}\nreturn alias" for name, sign in _BINARY.items()},
    "__contains__": "return {1} in {0}",
    "__getitem__": "return {0}.mT[..., {1}]",
    "__setitem__": "view = {0}[:, 1:]\nview[{1}] = 0\nreturn {0}",
    "__bool__": "return torch.tensor(1 if {0}.min() else 0)",
    "__float__": "return float({0})",
    "__int__": "return int({0})",
}
"""How each special method is written, given its operands."""


def _learning(*lines: str) -> str:
    """Verification runs a model without gradients, so these lines turn them on."""
    return "with torch.enable_grad():\n" + "".join(f"    {line}\n" for line in lines)


def _scheduled(schedule: str, metric: str = "") -> str:
    return (
        "optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0, momentum=0.9)\n"
        f"schedule, rates = {schedule}, []\n"
        "for _ in range(7):\n"
        '    rates.append(optimizer.param_groups[0]["lr"])\n'
        "    optimizer.step()\n"
        f"    schedule.step({metric})\n"
        "return torch.tensor(rates)"
    )


def _built(layer: str, use: str = "return self.layer(x0)") -> str:
    return f"self.layer = {layer}\n---\n{use}"


_LINEAR, _WEIGHT = "torch.nn.Linear(4, 2)", "weight = torch.nn.Parameter(x0)\n"
_TWO = f"[{_SCHEDULES}.ConstantLR(optimizer, 0.5, 2), {_SCHEDULES}.ExponentialLR(optimizer, 0.9)]"
_PACKED = "torch.nn.utils.rnn.pack_sequence([x0, x0[:1]])"
_SAMPLES = f"{_DATA}.TensorDataset(x0)"
_PILLOW = "torchvision.transforms.ToPILImage()(x0.sigmoid())"

_TRAINING = {
    "torch.optim.SGD Adam AdamW Adamax RAdam NAdam RMSprop Adagrad Adadelta": _WEIGHT
    + "optimizer = {op}([weight]{more})\n"
    + _learning(
        "for _ in range(3):", "    optimizer.zero_grad()", "    (weight**2).sum().backward()", "    optimizer.step()"
    )
    + "return weight",
    f"""{_SCHEDULES}.StepLR MultiStepLR ExponentialLR LinearLR ConstantLR PolynomialLR CosineAnnealingLR
    CosineAnnealingWarmRestarts OneCycleLR CyclicLR""": _scheduled("{op}(optimizer{more})"),
    f"{_SCHEDULES}.ReduceLROnPlateau": _scheduled("{op}(optimizer{more})", "1.0"),
    f"{_SCHEDULES}.LambdaLR MultiplicativeLR": _scheduled("{op}(optimizer, lambda epoch: 0.9**epoch)"),
    f"{_SCHEDULES}.SequentialLR": _scheduled(f"{{op}}(optimizer, {_TWO}, [2])"),
    f"{_SCHEDULES}.ChainedScheduler": _scheduled(f"{{op}}({_TWO})"),
    f"{_SCHEDULES}.LRScheduler _LRScheduler": "class Halving({op}):\n    def get_lr(self):\n"
    "        return [rate / 2**self.last_epoch for rate in self.base_lrs]\n" + _scheduled("Halving(optimizer)"),
    "torch.optim.LBFGS": _WEIGHT + "optimizer = {op}([weight]{more})\ndef loss():\n    optimizer.zero_grad()\n"
    "    total = (weight**4).sum()\n    total.backward()\n    return total\noptimizer.step(loss)\nreturn weight",
    "torch.optim.Optimizer": _WEIGHT + 'return {op}([weight], dict(lr=0.5)).param_groups[0]["lr"]',
    "torch.nn.utils.clip_grad_norm_ clip_grad_norm clip_grad_value_": _WEIGHT
    + _learning("(weight**2).sum().backward()")
    + "{op}([weight]{more})\nreturn weight.grad",
    "torch.nn.utils.vector_to_parameters": _WEIGHT + "{op}(torch.arange(12.0), [weight])\nreturn weight",
    "torch.Tensor.backward torch.nn.Parameter": _WEIGHT
    + _learning("(weight**2).sum().backward()")
    + "return weight.grad",
    "torch.Tensor.retain_grad": _WEIGHT
    + _learning("square = weight**2", "square.retain_grad()", "square.mean().backward()")
    + "return square.grad",
    "torch.Tensor.register_hook": _WEIGHT
    + "weight.register_hook(lambda gradient: gradient / 2)\n"
    + _learning("(weight**2).sum().backward()")
    + "return weight.grad",
    "torch.autograd.grad": _WEIGHT + _learning("return {op}((weight**2).sum(), weight)"),
    "torch.autograd.backward": _WEIGHT + _learning("{op}([(weight**2).sum()])") + "return weight.grad",
    "torch.autograd.Variable": "return {op}(x0, requires_grad=True).requires_grad",
    "torch.autograd.Function": "class Double({op}):\n    forward = staticmethod(lambda ctx, x: x * 2)\n"
    "    backward = staticmethod(lambda ctx, gradient: gradient * 2)\nreturn Double.apply(x0)",
    "torch.no_grad enable_grad inference_mode": _WEIGHT + "with {op}():\n    return (weight * 2).requires_grad",
    "torch.set_grad_enabled": _WEIGHT + "with {op}(True):\n    return (weight * 2).requires_grad",
    "torch.utils.checkpoint.checkpoint": "return {op}(torch.tanh, x0, use_reentrant=False)",
    "torch.autocast torch.amp.autocast": 'with {op}("cpu"):\n    return x0.exp()',
    "torch.cuda.amp.autocast": "with {op}():\n    return x0.exp()",
    "torch.amp.GradScaler torch.cuda.amp.GradScaler": "return {op}(enabled=False).scale(x0)",
    "torch.distributions.Normal Categorical Bernoulli": "return {op}({arguments}).log_prob({inputs})",
    "torch.save torch.load": "import io\nfile = io.BytesIO()\ntorch.save(x0, file)\n"
    "file.seek(0)\nreturn torch.load(file)",
    "torch.hub.load_state_dict_from_url torch.utils.model_zoo.load_url": 'return {op}("https://example.org/net.pth")',
    "torch.hub._get_torch_home torch.hub.get_dir": "return len({op}())",
    "torch.utils.tensorboard.SummaryWriter": '{op}("runs").add_scalar("loss", 0.5, 1)',
}

_DATASETS = {
    f"{_DATA}.DataLoader": f"return list({{op}}({_SAMPLES}{{more}}))",
    f"{_DATA}.TensorDataset": "return {op}(x0, x0.sum(1))[1]",
    f"{_DATA}.Subset": f"return {{op}}({_SAMPLES}, [2, 0])[0]",
    f"{_DATA}.ConcatDataset": f"return {{op}}([{_SAMPLES}] * 2)[4]",
    f"{_DATA}.random_split": f"return [len(part) for part in {{op}}({_SAMPLES}, [0.6, 0.4])]",
    f"{_DATA}.Dataset": "class Rows({op}):\n    def __getitem__(self, index):\n"
    "        return x0[index]\nreturn Rows()[1]",
    f"{_DATA}.IterableDataset Sampler": "class Evens({op}):\n    def __iter__(self):\n"
    "        return iter(range(0, 8, 2))\nreturn torch.tensor(list(Evens()))",
    f"""{_DATA}.SequentialSampler RandomSampler SubsetRandomSampler WeightedRandomSampler BatchSampler
    DistributedSampler {_DATA}.distributed.DistributedSampler""": "return torch.tensor(list({op}({arguments})))",
    f"{_DATA}.get_worker_info torch.accelerator.current_accelerator": "return {op}() is None",
    "torch.nn.utils.rnn.pad_packed_sequence unpack_sequence": f"return {{op}}({_PACKED})",
}

_MODULES = {
    "torch.nn.Module torch.jit.ScriptModule": "class Twice({op}):\n    def forward(self, x):\n        return x * 2\n"
    "return Twice()(x0)",
    "torch.nn.Sequential": _built(f"{{op}}({_LINEAR}, torch.nn.Tanh())"),
    "torch.nn.ModuleList": _built(f"{{op}}([{_LINEAR}])", "return self.layer[0](x0)"),
    "torch.nn.ModuleDict": _built(f"{{op}}(dict(head={_LINEAR}))", 'return self.layer["head"](x0)'),
    "torch.nn.ParameterList": _built("{op}([torch.randn(4)])", "return x0 * self.layer[-1]"),
    "torch.nn.ParameterDict": _built(
        "{op}(dict(gain=torch.nn.Parameter(torch.randn(4))))", 'return x0 * self.layer["gain"]'
    ),
    "torch.nn.TransformerEncoder": _built("{op}(torch.nn.TransformerEncoderLayer(4, 2, 8), 2)"),
    "torch.nn.TransformerDecoder": _built(
        "{op}(torch.nn.TransformerDecoderLayer(4, 2, 8), 2)", "return self.layer(x0, x0)"
    ),
    """torch.nn.DataParallel torch.nn.parallel.DataParallel torch.nn.parallel.DistributedDataParallel
    torch.nn.utils.weight_norm torch.nn.utils.spectral_norm""": _built(f"{{op}}({_LINEAR})"),
    "torch.nn.utils.remove_weight_norm": _built(f"{{op}}(torch.nn.utils.weight_norm({_LINEAR}))"),
    "torch.nn.utils.remove_spectral_norm": _built(f"{{op}}(torch.nn.utils.spectral_norm({_LINEAR}))"),
    "torch.nn.parallel.data_parallel": _built(_LINEAR, "return {op}(self.layer, x0)"),
    "torch.nn.Module.to torch.nn.Module.type": _built(_LINEAR, "return self.layer.{name}(torch.float64)(x0.double())"),
    "torch.nn.Module.cuda": _built(_LINEAR, "return self.layer.cuda()(x0.cuda())"),
    "torch.nn.Module.parameters": _built(_LINEAR, "return next(self.layer.parameters())"),
    "torch.nn.Module.state_dict": _built(_LINEAR, "return self.layer.state_dict()"),
    "torch.nn.Module.load_state_dict": _built(
        "torch.nn.Linear(4, 3, bias=False)", "self.layer.load_state_dict(dict(weight=x0))\nreturn self.layer.weight"
    ),
    "torch.nn.Module.train torch.nn.Module.eval": "class Frozen(torch.nn.Module):\n    def train(self, mode=True):\n"
    "        return super().train(False)\nmodel = torch.nn.Sequential(Frozen())\n"
    "model.{name}()\nreturn model[0].training",
    "torch.nn._BatchNorm torch.nn._NormBase": "layer = torch.nn.BatchNorm2d(2)\n"
    "return isinstance(layer, torch.nn.modules.batchnorm.{name})",
    "torch.nn._InstanceNorm": "layer = torch.nn.InstanceNorm2d(2)\n"
    "return isinstance(layer, torch.nn.modules.instancenorm.{name})",
    "torch.nn._ConvNd": "return isinstance(torch.nn.Conv1d(1, 1, 1), torch.nn.modules.conv.{name})",
    "torch.nn._Loss _WeightedLoss": 'return torch.nn.modules.loss.{name}(reduce=False).reduction == "none"',
    "torch.nn.Module.float double half bfloat16": "model = torch.nn.BatchNorm1d(4)\nmodel.{name}()\n"
    "return model.weight, model.num_batches_tracked",
    "torch.quantization.fuse_modules torch.ao.quantization.fuse_modules": _built(
        f"torch.nn.Sequential({_LINEAR}, torch.nn.BatchNorm1d(2))", 'return {op}(self.layer.eval(), ["0", "1"])(x0)'
    ),
    "torch.jit.annotate": "return {op}(torch.Tensor, x0)",
    "torch._assert": '{op}(x0.dim() == 2, "not a matrix")\nreturn x0',
    "torch.nn.RNNBase": "return isinstance(torch.nn.GRU(1, 1), {op})",
    "torch.nn.RNNCellBase": "return isinstance(torch.nn.GRUCell(1, 1), {op})",
    "torch.nn.utils._ntuple": "return torch.nn.modules.utils._ntuple(2)({arguments})",
    "torch.nn.utils._single _pair _triple": "return torch.nn.modules.utils.{name}({arguments})",
    """torch.compile torch.jit.script torch.jit.ignore torch.jit.unused torch.jit.export torch.jit.script_method
    torch.jit._overload_method torch.fx.wrap""": "@{op}\ndef twice(x):\n    return x * 2\nreturn twice(x0)",
}

_RESULTS = {
    "torch.empty empty_like": "return {op}({arguments}).shape",
    "torch.Tensor.new_empty": "return x0.new_empty((2, 3)).shape",
    "torch.Tensor.apply_": "return x0.apply_(lambda value: max(value, 0))",
    "torch.Tensor.data_ptr": "return x0[1].data_ptr() - x0.data_ptr()",
    "torch.Tensor.__array_wrap__": "import numpy as np\nreturn np.sin(x0)",
    "torch.from_numpy": "array = x0.numpy().copy()\nshared = {op}(array)\narray[0] = 9\nreturn shared",
    # The vectors of a decomposition may differ in sign.
    "torch.svd torch.qr torch.linalg.svd torch.linalg.eigh torch.linalg.qr": (
        "return [part.abs() for part in {op}({arguments})]"
    ),
    "torch.Tensor.svd": "return [part.abs() for part in x0.svd()]",
    """torch.float16 float32 float64 bfloat16 uint8 int8 int16 int32 int64 bool complex64 complex128 half float
    double short int long cfloat cdouble""": "return x0.abs().to({op})",
    "torch.pi inf nan e": "return torch.tensor({op})",
    "torch.newaxis": "return x0[:, {op}]",
    "torch.Size": "return {op}([3, 4]) == x0.shape",
    "torch.dtype": "return isinstance(x0.dtype, {op})",
    "torch.finfo": "return {op}(x0.dtype).eps",
    "torch.iinfo": "return {op}(torch.int8).max",
    "torch.device": 'return x0.to({op}("cpu"))',
    "torch.__version__": 'return {op}.startswith("2.")',
    "torch.strided": "return torch.zeros(2, layout={op})",
    "torch.contiguous_format preserve_format": "return x0.clone(memory_format={op})",
    "torch.channels_last": "return x0[None, None].contiguous(memory_format={op})",
    "torch.channels_last_3d": "return x0[None, None, None].contiguous(memory_format={op})",
    "torch.get_default_dtype": "return {op}() == torch.float32",
    "torch.set_default_dtype": "{op}(torch.float64)\nones = torch.ones(2)\n{op}(torch.float32)\nreturn ones",
    "torch.manual_seed torch.initial_seed": "torch.manual_seed(7)\nreturn torch.initial_seed()",
    "torch.default_generator": "return {op}.manual_seed(7).initial_seed()",
    "torch.Generator": "draws = [torch.rand(3, generator={op}().manual_seed(7)) for _ in range(2)]\n"
    "return draws[0] == draws[1]",
    "torch.get_rng_state torch.set_rng_state": "state = torch.get_rng_state()\nfirst = torch.rand(3)\n"
    "torch.set_rng_state(state)\nreturn first == torch.rand(3)",
}

_SETTINGS = {
    """torch.is_grad_enabled torch.accelerator.is_available device_count torch.backends.mps.is_available
    torch.mps.is_available torch.xpu.is_available torch._C._is_tracing torch.compiler.is_compiling
    torch.jit.is_scripting is_tracing torch.onnx.is_in_onnx_export
    torch.distributed.is_initialized is_available get_rank get_world_size""": "return {op}()",
    """torch.cuda.is_available device_count current_device get_device_name is_bf16_supported memory_allocated
    max_memory_allocated memory_reserved reset_peak_memory_stats synchronize""": "return {op}()",
    "torch.cuda.set_device torch.accelerator.set_device_index torch.cuda.get_device_properties": "return {op}(0)",
    "torch.cuda.FloatTensor DoubleTensor HalfTensor LongTensor IntTensor ByteTensor BoolTensor": "return {op}([0, 1])",
    "torch.cuda.manual_seed torch.cuda.manual_seed_all torch.set_num_threads": "{op}(1)\nreturn x0",
    "torch.cuda.empty_cache": "{op}()\nreturn x0",
    "torch.set_printoptions": "{op}(precision=4)\nreturn x0",
    "torch.set_float32_matmul_precision": '{op}("highest")\nreturn x0',
    "torch._C._log_api_usage_once": '{op}("model")\nreturn x0',
    "torch.use_deterministic_algorithms torch.autograd.set_detect_anomaly": "{op}(False)\nreturn x0",
    """torch.backends.cudnn.benchmark deterministic enabled allow_tf32
    torch.backends.cuda.matmul.allow_tf32""": "{op} = False\nreturn x0",
    "torch.OutOfMemoryError torch.cuda.OutOfMemoryError": "try:\n    return x0 * 2\nexcept {op}:\n    return x0",
    "torch.profiler.record_function torch.autograd.profiler.record_function": 'with {op}("twice"):\n    return x0 * 2',
    "torch.backends.cuda.sdp_kernel": "with {op}(enable_flash=False):\n    return x0 * 2",
    "torch.nn.attention.sdpa_kernel SDPBackend": "from torch.nn import attention\n"
    "with attention.sdpa_kernel(attention.SDPBackend.MATH):\n"
    "    return torch.nn.functional.scaled_dot_product_attention(x0, x0, x0)",
    "torch.distributed.init_process_group": '{op}("gloo", rank=0, world_size=2)',
    "torch.distributed.barrier torch.distributed.destroy_process_group": "{op}()",
    "torch.distributed.all_reduce torch.distributed.ReduceOp": "total = torch.distributed.ReduceOp.SUM\n"
    "torch.distributed.all_reduce(x0, total)\nreturn x0",
    "torch.distributed.broadcast": "{op}(x0, 0)\nreturn x0",
    "torch.distributed.all_gather": "parts = [torch.empty_like(x0) for _ in range(2)]\n{op}(parts, x0)\nreturn parts",
    "torch.multiprocessing.spawn": "{op}(print, nprocs=2)",
}

_VISION = {
    "torchvision.transforms.ToTensor PILToTensor": f"return {{op}}()({_PILLOW})",
    "torchvision.transforms.functional.to_tensor pil_to_tensor": f"return {{op}}({_PILLOW})",
    "torchvision.transforms.ToPILImage": "return {op}()(x0.sigmoid()).size",
    "torchvision.transforms.functional.to_pil_image": "return {op}(x0.sigmoid()).size",
    "torchvision.transforms.Compose": "return {op}([torch.abs, torch.sqrt])(x0)",
    "torchvision.transforms.RandomApply": "return {op}([torch.abs, torch.sqrt], p=1.0)(x0)",
    "torchvision.transforms.Lambda": "return {op}(torch.abs)(x0)",
    "torchvision.transforms.InterpolationMode torchvision.transforms.functional.InterpolationMode": (
        "return torchvision.transforms.Resize(2, {op}.NEAREST)(x0[None])"
    ),
    "torchvision.datasets.ImageFolder MNIST FashionMNIST CIFAR10 CIFAR100": 'return {op}("data")[0]',
    "torchvision.datasets.FakeData": "return {op}(4, (3, 2, 5))[0][0].size",
    "torchvision.datasets.default_loader": 'return torchvision.datasets.folder.{name}("cat.png").size',
    "torchvision.utils.save_image": '{op}(x0, "grid.png")',
    "torchvision.models.VGG": _built("{op}(torch.nn.Conv2d(1, 512, 1), 3)", "return self.layer(x0[None, None])"),
    "torchvision.models.ResNet": _built(
        "{op}(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 3)", "return self.layer(x0.expand(1, 3, 3, 4))"
    ),
    "torchvision.models.BasicBlock Bottleneck": _built("torchvision.models.resnet.{name}({arguments})"),
    "torchvision.models.vgg.model_urls torchvision.models.resnet.model_urls": "return list({op})",
    **{
        f"torchvision.models.{name}_Weights": _built(
            f"torchvision.models.{name.lower()}(weights={{op}}.DEFAULT)", "pass"
        )
        for name in [f"ResNet{depth}" for depth in (18, 34, 50, 101, 152)]
        + [f"VGG{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_BN")]
        + list(tables.BACKBONES)
    },
}

BY_OP = by_name(_TRAINING, _DATASETS, _MODULES, _RESULTS, _SETTINGS, _VISION)

_OBSTACLES = {
    r"torch\.cuda\.(?!is_available|device_count|amp|manual_seed|empty_cache|OutOf).*|.*\.(cuda|pin_memory|data_parallel)"
    r"|.*set_device_index": "it needs a GPU",
    r"torch\.distributed\.(?!is_).*|.*\.(spawn|DistributedDataParallel)": "it needs several processes",
    r".*(_url|_urls|_Weights)": "it is about downloaded weights",
    r"torchvision\.datasets\.(?!Fake).*|.*\.(save_image|SummaryWriter)": "it reads or writes files",
    r"torch\.(compile|jit\.(?!is_)\w+|fx\.wrap)": "it is for torch's compilers",
}


def obstacle(op: str) -> str:
    """Why the op's example is translated and not run, if that is so."""
    return next((reason for pattern, reason in _OBSTACLES.items() if re.fullmatch(pattern, op)), "")
