"""The arguments of each example. A row serves each name in its key, as a function, a method and in place.

For a layer or a transform they are the constructor's, and `inputs` is what the result is called with.
A layer needs no row if that of its function suits it.
"""

from math import inf, nan
from typing import Any

import numpy as np

from convkit.mapping.examples import call, indices, literal, tensor

ROWS, SQUARE, VECTOR = tensor(3, 4), tensor(3, 3), tensor(4)
STEPS, SIGNALS, IMAGES, VOLUMES = tensor(3, 2, 4), tensor(1, 2, 6), tensor(1, 2, 5, 5), tensor(1, 2, 3, 4, 4)
SHARES, POSITIVE = tensor(3, 4, low=0.05, high=0.95), tensor(3, 4, low=1.1, high=4)
WHOLE, COUNTS = indices(3, 4, low=-5, below=6), indices(4, low=1, below=5)
MASK, CLASSES, SIGNS = tensor(3, 4, dtype="bool"), indices(3, below=4), literal([1, -1, 1])
ODD = literal([[1.5, nan, -inf], [inf, -0.0, -2.5]])
TIES = literal([[3, 1, 1, 2], [0, 2, 2, 5]])
SYMMETRIC = literal([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
COMPLEX = literal([1 + 2j, -3j, 0.5], "complex64")
PICTURE = tensor(3, 4, 5, low=0, high=1)
_FLOAT64 = np.dtype("float64")
_PICKS, _SLICES = indices(3, 2, below=4), literal([2, 0], "int64")
_DISTINCT = literal([[0, 2], [3, 1], [1, 0]], "int64")

_ELEMENTWISE = {
    """abs absolute neg negative sign sgn square exp exp2 expm1 sin cos tan atan arctan sinh cosh tanh asinh arcsinh
    erf erfc sigmoid sinc i0 deg2rad rad2deg frac floor ceil trunc fix relu relu6 selu silu mish hardswish hardsigmoid
    gelu softsign tanhshrink logsigmoid softplus softshrink hardshrink""": call(ROWS),
    "sqrt rsqrt log log2 log10 log1p reciprocal lgamma digamma acosh arccosh": call(POSITIVE),
    "asin acos arcsin arccos atanh arctanh erfinv logit": call(SHARES),
    "isnan isinf isfinite isposinf isneginf signbit nan_to_num": call(ODD),
    "round": call(literal([0.5, 1.5, 2.5, -0.5])),
    "mul multiply maximum minimum fmax fmin copysign ldexp atan2 arctan2": call(ROWS, COUNTS),
    "add sub subtract": call(ROWS, COUNTS, alpha=2),
    "div divide": (call(ROWS, COUNTS), call(ROWS, COUNTS, rounding_mode="trunc")),
    "true_divide": call(ROWS, COUNTS),
    "floor_divide remainder fmod gcd lcm": call(WHOLE, COUNTS),
    "hypot logaddexp logaddexp2 heaviside isclose allclose equal dist": call(ROWS, ROWS),
    "pow float_power": call(ROWS, 2),
    "xlogy": call(ROWS, POSITIVE),
    "eq ne lt le gt ge not_equal less less_equal greater greater_equal": call(WHOLE, 1.0),
    "logical_and logical_or logical_xor": call(WHOLE, MASK),
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift": call(COUNTS, 2),
    "logical_not bitwise_not": call(MASK),
    "clamp clip": call(ROWS, -0.5, 1.0),
    "clamp_min clamp_max": call(ROWS, 0.5),
    "where": call(MASK, ROWS, 0.0),
    "torch.Tensor.where": call(ROWS, MASK, 0.0),
    "masked_fill": call(ROWS, MASK, 9.0),
    "addcmul addcdiv": call(ROWS, ROWS, POSITIVE, value=0.5),
    "lerp": call(ROWS, ROWS, 0.25),
    "real imag conj angle view_as_real is_complex": call(COMPLEX),
    "view_as_complex": call(tensor(3, 2)),
    "complex polar": call(POSITIVE, ROWS),
    """__add__ __sub__ __mul__ __truediv__ __floordiv__ __mod__ __pow__ __iadd__ __isub__ __imul__ __itruediv__
    __ifloordiv__ __imod__ __ipow__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__""": call(ROWS, COUNTS),
    "__and__ __or__ __xor__ __iand__ __ior__ __ixor__": call(WHOLE, MASK),
    "__getitem__ __setitem__": call(ROWS, literal([[0, 2], [1, 0]], "int64")),
    "__bool__": call(ROWS),
    "__contains__": call(TIES, 2),
    "__float__ __int__ item": call(literal([2.5])),
}

_REDUCTIONS = {
    "sum prod mean amax amin argmax argmin logsumexp cumsum cumprod logcumsumexp cummax cummin": call(ROWS, 1),
    "max min median": call(ROWS, 1),
    "nansum nanmean": call(ODD, 0),
    "all any count_nonzero": call(MASK, 1),
    "aminmax": call(ROWS, dim=1),
    "sort argsort": call(ROWS, descending=True),
    "topk kthvalue": call(ROWS, 2),
    "std var": call(ROWS, False),
    "std_mean var_mean": call(ROWS, 1),
    "norm": call(STEPS, 1, (0, 2)),
    "renorm": call(ROWS, 2, 0, 1.0),
    "cdist": call(ROWS, tensor(2, 4)),
    "pdist cov corrcoef trapezoid trapz diff": call(ROWS),
    "unique unique_consecutive": call(TIES, return_counts=True),
    "mode": call(TIES),
    "bincount": call(COUNTS),
    "histc": call(ROWS, 4),
    "quantile": call(ROWS, 0.25, 1),
    "searchsorted": call(literal([-1, 0, 1]), ROWS),
    "bucketize": call(ROWS, literal([-1, 0, 1])),
    "isin": call(WHOLE, COUNTS),
}

_PRODUCTS = {
    "matmul mm": call(ROWS, tensor(4, 2)),
    "bmm": call(STEPS, tensor(3, 4, 2)),
    "mv inner": call(ROWS, VECTOR),
    "dot outer ger kron vecdot": call(VECTOR, VECTOR),
    "addmm": call(tensor(3, 2), ROWS, tensor(4, 2), beta=0.5),
    "addmv": call(tensor(3), ROWS, VECTOR),
    "addr": call(ROWS, tensor(3), VECTOR),
    "baddbmm": call(tensor(3, 2, 2), STEPS, tensor(3, 4, 2)),
    "addbmm": call(tensor(2, 2), STEPS, tensor(3, 4, 2)),
    "cross": call(tensor(2, 3), tensor(2, 3), dim=1),
    "einsum": call("ij,kj->ik", ROWS, ROWS),
    "tensordot": call(STEPS, tensor(2, 4, 2), 2),
    "multi_dot": call([ROWS, tensor(4, 2), tensor(2, 3)]),
    "trace inverse inv det slogdet logdet pinv pinverse cholesky eigvalsh svdvals matrix_norm vector_norm": call(
        SYMMETRIC
    ),
    "torch.linalg.norm": call(ROWS, 1),
    "eigh svd qr": call(SYMMETRIC),
    "solve": call(SYMMETRIC, tensor(3)),
    "solve_triangular": call(SYMMETRIC, ROWS, upper=True),
    "matrix_power": call(SQUARE, 2),
    "fft ifft rfft fft2 ifft2 rfft2 fftn ifftn rfftn fftshift ifftshift": call(ROWS),
    "irfft irfftn": call(COMPLEX),
    "irfft2": call(literal([[1 + 2j, 3j], [0.5, -1j]], "complex64")),
    "fftfreq rfftfreq hann_window hamming_window blackman_window": call(6),
    "stft": call(tensor(8), 4, 2, window=literal([0.5, 1, 1, 0.5]), return_complex=False),
    "istft": call(literal([[1, 2, 3], [1j, 2, -1j], [0, 1, 0]], "complex64"), 4, 2, window=literal([0.5, 1, 1, 0.5])),
}

_SHAPES = {
    "cat concat concatenate": call([ROWS, indices(3, 2, below=9)], dim=1),
    "stack hstack vstack row_stack dstack column_stack": call([VECTOR, COUNTS]),
    "split": call(tensor(6, 2), 2),
    "chunk tensor_split vsplit": (call(tensor(6, 2), 2), call(tensor(6, 2), 3)),
    "torch.chunk": call(tensor(5, 2), 2),
    "hsplit": call(ROWS, [1]),
    "split_with_sizes": call(ROWS, [1, 2]),
    "unbind t adjoint msort ravel fliplr flipud rot90 tril triu diag diagonal atleast_3d": call(ROWS),
    "diag_embed diagflat atleast_1d atleast_2d": call(VECTOR),
    "narrow narrow_copy": call(ROWS, 1, 1, 2),
    "select": call(ROWS, 1, 2),
    "view reshape resize": call(ROWS, (2, 6)),
    "view_as reshape_as resize_as": call(ROWS, tensor(2, 6)),
    "flatten": call(STEPS, 1),
    "unflatten": call(ROWS, 1, (2, 2)),
    "squeeze": call(SIGNALS, 0),
    "unsqueeze": call(ROWS, dim=1),
    "transpose swapaxes swapdims movedim moveaxis": call(STEPS, 0, 2),
    "permute": call(STEPS, (2, 0, 1)),
    "flip": call(ROWS, [1]),
    "roll": call(ROWS, 1, 1),
    "tile repeat": call(VECTOR, (2, 2)),
    "expand broadcast_to": call(VECTOR, (3, 4)),
    "expand_as broadcast_tensors": call(VECTOR, ROWS),
    "broadcast_shapes": call((3, 1), (4,)),
    "block_diag": call(SQUARE, VECTOR),
    "cartesian_prod": call(VECTOR, tensor(2)),
    "meshgrid": call(VECTOR, tensor(2), indexing="xy"),
    "as_strided": call(ROWS, (2, 3), (1, 2)),
    "repeat_interleave": call(ROWS, 2, 1),
    "torch.Tensor.unfold": call(ROWS, 1, 2, 1),
    "nonzero argwhere": call(MASK),
    "masked_select": call(ROWS, MASK),
    "masked_scatter": call(ROWS, MASK, POSITIVE),
    "index_select": call(ROWS, 1, _SLICES),
    "take": call(ROWS, _PICKS),
    "gather": call(ROWS, 1, _PICKS),
    "take_along_dim": call(ROWS, _PICKS, 1),
    "scatter": (call(ROWS, 1, _DISTINCT, tensor(3, 2)), call(ROWS, 1, indices(3, 1, below=4), 9.0)),
    "scatter_add": call(ROWS, 1, _PICKS, tensor(3, 2)),
    "scatter_reduce": call(ROWS, 1, _PICKS, tensor(3, 2), "amax"),
    "index_add index_copy": call(ROWS, 1, _SLICES, tensor(3, 2)),
    "index_fill": call(ROWS, 1, _SLICES, 9.0),
    "index_put": call(ROWS, (_SLICES, _SLICES), tensor(2), True),
}

_CREATION = {
    "tensor as_tensor new_tensor Tensor": call([[1, 2.5], [3, 4]]),
    "FloatTensor DoubleTensor HalfTensor BFloat16Tensor": call([1, 2.5]),
    "LongTensor IntTensor ShortTensor CharTensor ByteTensor BoolTensor": call([0, 1, 2]),
    "zeros ones empty rand randn eye tril_indices triu_indices": call(2, 3),
    "full": call((2, 3), 7),
    "full_like fill fill_diagonal": call(ROWS, 7),
    "zeros_like ones_like empty_like rand_like randn_like zero": call(ROWS),
    "scalar_tensor randperm": call(5),
    "arange range": call(1, 3, 0.5),
    "linspace logspace": call(0, 1, 5),
    "randint": call(5, (2, 3)),
    "randint_like random": call(ROWS, 5),
    "normal": call(ROWS, POSITIVE),
    "uniform exponential log_normal torch.Tensor.normal_": call(ROWS),
    "bernoulli": call(SHARES),
    "torch.Tensor.bernoulli_": call(ROWS, 0.5),
    "multinomial": call(SHARES, 2),
    "torch.Tensor.new_tensor new": call(WHOLE, [1, 2]),
    "new_zeros new_ones new_empty": call(WHOLE, (2, 3)),
    "new_full": call(WHOLE, (2, 3), 7),
    "copy type_as": call(ROWS, WHOLE),
    "to type": call(ROWS, _FLOAT64),
    """long int short char byte bool float double half bfloat16 cfloat cdouble""": call(POSITIVE),
    """clone detach contiguous cpu cuda pin_memory numpy tolist size dim ndimension numel nelement stride element_size
    get_device is_contiguous is_floating_point is_tensor requires_grad""": call(ROWS),
}

_NETWORKS = {
    "leaky_relu elu celu": call(ROWS, 0.5),
    "hardtanh threshold": call(ROWS, -0.5, 1.0),
    "rrelu normalize": call(ROWS),
    "prelu": call(ROWS, VECTOR),
    "glu": call(ROWS, 1),
    "softmax softmin": call(STEPS, dim=1),
    "log_softmax": call(tensor(2, 4, low=-100, high=100), dim=1),
    "gumbel_softmax": call(ROWS, 0.5),
    "dropout alpha_dropout": call(ROWS, 0.5, False),
    "linear": call(ROWS, tensor(2, 4)),
    "bilinear": call(ROWS, SQUARE, tensor(2, 4, 3), tensor(2)),
    "embedding": call(indices(2, 3, below=3), ROWS, padding_idx=1),
    "embedding_bag": call(indices(2, 3, below=3), ROWS, mode="sum"),
    "one_hot": call(CLASSES, 4),
    "batch_norm": call(IMAGES, tensor(2), tensor(2, low=0.5), training=True),
    "instance_norm": call(IMAGES),
    "group_norm": call(IMAGES, 1),
    "local_response_norm": call(IMAGES, 2, 0.5),
    "layer_norm rms_norm": call(ROWS, [4]),
    "cosine_similarity pairwise_distance": call(ROWS, ROWS),
    "scaled_dot_product_attention": call(IMAGES, IMAGES, IMAGES, is_causal=True),
    "multi_head_attention_forward": call(
        *[STEPS] * 3, 4, 2, tensor(12, 4), None, None, None, False, 0.0, tensor(4, 4), VECTOR
    ),
    "pad": (call(ROWS, (1, 0, 0, 2)), call(IMAGES, (2, 1, 0, 1), mode="reflect")),
    "interpolate upsample": call(IMAGES, scale_factor=1.5, mode="bilinear"),
    "upsample_nearest upsample_bilinear": call(IMAGES, scale_factor=1.5),
    "pixel_shuffle channel_shuffle": call(tensor(1, 4, 2, 2), 2),
    "pixel_unshuffle": call(tensor(1, 1, 4, 4), 2),
    "unfold": call(IMAGES, 2, stride=3),
    "fold": call(tensor(1, 4, 4), (3, 3), 2),
    "grid_sample": call(IMAGES, tensor(1, 3, 3, 2, low=-1, high=1), align_corners=False),
    "affine_grid": call(tensor(1, 2, 3), (1, 1, 3, 3), align_corners=False),
    "mse_loss l1_loss huber_loss poisson_nll_loss": call(ROWS, POSITIVE),
    "smooth_l1_loss": call(ROWS, ROWS, beta=0.5),
    "nll_loss cross_entropy": call(tensor(2, 3, 4), indices(2, 4, below=3)),
    "binary_cross_entropy binary_cross_entropy_with_logits multilabel_soft_margin_loss": call(SHARES, SHARES),
    "kl_div": call(ROWS, SHARES, reduction="batchmean"),
    "soft_margin_loss hinge_embedding_loss": call(tensor(3), SIGNS),
    "margin_ranking_loss": call(tensor(3), tensor(3), SIGNS),
    "cosine_embedding_loss": call(ROWS, ROWS, SIGNS),
    "triplet_margin_loss gaussian_nll_loss": call(ROWS, ROWS, POSITIVE),
    "ctc_loss": call(tensor(4, 1, 3, low=-3, high=0), literal([[1, 2]], "int64"), (4,), (2,)),
}

_LAYERS = {
    "Hardtanh GLU PReLU Identity": call(inputs=[ROWS]),
    "Dropout AlphaDropout": call(0.5, inputs=[ROWS]),
    "Threshold": call(0.5, 9.0, inputs=[ROWS]),
    "Softmax LogSoftmax Softmin": call(1, inputs=[STEPS]),
    "Softmax2d Flatten": call(inputs=[IMAGES]),
    "Linear": call(4, 2, inputs=[ROWS]),
    "Bilinear": call(4, 3, 2, inputs=[ROWS, SQUARE]),
    "Embedding": call(5, 3, padding_idx=0, inputs=[indices(2, 3, below=5)]),
    "EmbeddingBag": call(5, 3, mode="sum", inputs=[indices(2, 3, below=5)]),
    "LayerNorm RMSNorm": call(4, inputs=[ROWS]),
    "GroupNorm": call(1, 2, inputs=[IMAGES]),
    "SyncBatchNorm": call(2, inputs=[IMAGES]),
    "UpsamplingNearest2d UpsamplingBilinear2d": call(scale_factor=1.5, inputs=[IMAGES]),
    "LSTM RNN": call(4, 3, inputs=[STEPS]),
    "GRU": call(4, 3, bidirectional=True, inputs=[STEPS]),
    "LSTMCell GRUCell RNNCell": call(4, 2, inputs=[ROWS]),
    "MultiheadAttention": call(4, 2, inputs=[STEPS, STEPS, STEPS]),
    "TransformerEncoderLayer": call(4, 2, 8, inputs=[STEPS]),
    "TransformerDecoderLayer": call(4, 2, 8, inputs=[STEPS, STEPS]),
    "Transformer": call(4, 2, 1, 1, 8, inputs=[STEPS, STEPS]),
    "BCELoss BCEWithLogitsLoss": call(inputs=[SHARES, SHARES]),
    "MarginRankingLoss": call(0.5, inputs=[tensor(3), tensor(3), SIGNS]),
    "CTCLoss": call(inputs=[tensor(4, 1, 3, low=-3, high=0), literal([[1, 2]], "int64"), (4,), (2,)]),
}

_VISION = {
    "transforms.Normalize": call([0.5], [0.25], inputs=[PICTURE]),
    "transforms.Resize CenterCrop RandomCrop RandomResizedCrop Pad": call(3, inputs=[PICTURE]),
    "transforms.Grayscale": call(inputs=[PICTURE]),
    "transforms.RandomHorizontalFlip RandomVerticalFlip RandomGrayscale": call(1.0, inputs=[PICTURE]),
    "transforms.ColorJitter": call(0.4, 0.4, inputs=[PICTURE]),
    "transforms.GaussianBlur": call(3, 0.8, inputs=[PICTURE]),
    "transforms.RandomRotation": call((30, 30), inputs=[PICTURE]),
    "functional.normalize": call(PICTURE, [0.5], [0.25]),
    "functional.resize center_crop pad gaussian_blur": call(PICTURE, [3]),
    "functional.crop": call(PICTURE, 1, 2, 2, 4),
    "functional.hflip vflip": call(PICTURE),
    "functional.adjust_brightness adjust_contrast adjust_saturation adjust_hue": call(PICTURE, 0.25),
    "functional.rotate": call(PICTURE, 30.0),
    """models.vgg11 vgg11_bn vgg13 vgg13_bn vgg16 vgg16_bn vgg19 vgg19_bn resnet18 resnet34 resnet50 resnet101 resnet152
    resnext50_32x4d resnext101_32x8d wide_resnet50_2 wide_resnet101_2 squeezenet1_0 squeezenet1_1 mobilenet_v2
    MobileNetV2 densenet121 densenet161 densenet169 densenet201
    DenseNet""": call(num_classes=3, inputs=[tensor(1, 3, 32, 32)]),
    "models.alexnet AlexNet": call(num_classes=3, inputs=[tensor(1, 3, 64, 64)]),
    "models.BasicBlock": call(2, 2, inputs=[IMAGES]),
    "models.Bottleneck": call(4, 1, inputs=[tensor(1, 4, 3, 3)]),
    "torchvision.utils.make_grid": call(tensor(2, 1, 2, 2), padding=1),
}

_TRAINING = {
    "optim.SGD": call(lr=0.1, momentum=0.9, inputs=[VECTOR]),
    "optim.Adam AdamW Adamax RAdam NAdam RMSprop Adagrad Adadelta": call(lr=0.1, inputs=[VECTOR]),
    "optim.LBFGS": call(max_iter=4, inputs=[VECTOR]),
    "lr_scheduler.StepLR CosineAnnealingLR CosineAnnealingWarmRestarts": call(3),
    "lr_scheduler.MultiStepLR": call([2, 5]),
    "lr_scheduler.ExponentialLR LinearLR ConstantLR": call(0.5),
    "lr_scheduler.PolynomialLR": call(5, 2.0),
    "lr_scheduler.OneCycleLR": call(2.0, 8),
    "lr_scheduler.CyclicLR": call(0.1, 1.0, 2),
    "lr_scheduler.ReduceLROnPlateau": call(factor=0.5, patience=1),
    """init.uniform_ normal_ trunc_normal_ xavier_uniform_ xavier_normal_ kaiming_uniform_ kaiming_normal_
    orthogonal_ ones_ zeros_ eye_ _calculate_fan_in_and_fan_out""": call(ROWS),
    "init.constant_": call(ROWS, 7),
    "init.sparse_": call(ROWS, 0.5),
    "init.dirac_": call(tensor(2, 2, 3)),
    "init.calculate_gain": call("leaky_relu", 0.2),
    "init._calculate_correct_fan": call(ROWS, "fan_in"),
    "utils.clip_grad_norm_ clip_grad_norm clip_grad_value_": call(1.0, inputs=[VECTOR]),
    "utils.parameters_to_vector": call([ROWS, VECTOR]),
    "utils._single _pair _triple _ntuple": call(3),
    "rnn.pad_sequence pack_sequence": call([tensor(3, 2), tensor(1, 2)]),
    "rnn.pack_padded_sequence unpad_sequence": call(tensor(3, 2, 2), literal([3, 1], "int64")),
    "rnn.PackedSequence": call(ROWS, literal([2, 1], "int64")),
    "data.DataLoader": call(batch_size=2, inputs=[ROWS]),
    "data.default_collate default_convert": call([(VECTOR, 1), (VECTOR, 2)]),
    "data.SequentialSampler RandomSampler SubsetRandomSampler": call([3, 5, 7, 9, 11, 13, 15]),
    "data.WeightedRandomSampler": call([0.1, 0.5, 0.4], 12),
    "data.BatchSampler": call([0, 1, 2, 3, 4, 5], 2, False),
    "data.DistributedSampler distributed.DistributedSampler": call([0, 1, 2, 3, 4], 2, 1, shuffle=False),
    "distributions.Normal": call(VECTOR, 2.0, inputs=[VECTOR]),
    "distributions.Categorical Bernoulli": call(SHARES, inputs=[literal([[1], [0], [1]])]),
}


def _of_rank(rank: int, x: Any) -> dict[str, Any]:
    kernel = [2] * rank
    pooled = [1, 1, *kernel]
    places = literal(np.arange(0, 2 ** (rank + 1), 2).reshape(pooled), "int64")
    rows = {
        "conv#": call(x, tensor(3, 2, *kernel), padding="same", dilation=3),
        "conv_transpose#": call(x, tensor(2, 1, *kernel), stride=2, padding=1),
        "avg_pool#": call(x, 3, stride=2, padding=1),
        "max_pool#": call(x, 2, stride=1, dilation=2),
        "adaptive_avg_pool# adaptive_max_pool#": call(x, 2),
        "lp_pool#": call(x, 2, 2),
        "max_unpool#": call(tensor(*pooled), places, 2),
        "dropout#": call(x, 0.5),
        "Conv#": call(2, 3, 3, stride=2, padding=1, inputs=[x]),
        "ConvTranspose#": call(2, 3, 3, stride=2, output_padding=1, inputs=[x]),
        "BatchNorm#": call(2, momentum=0.3, inputs=[x]),
        "InstanceNorm#": call(2, inputs=[x]),
        "MaxPool#": call(2, stride=2, padding=1, ceil_mode=True, inputs=[x]),
        "ConstantPad#": call((2, 1) * rank, 9.0, inputs=[x]),
        "ZeroPad# ReflectionPad# ReplicationPad# CircularPad#": call((2, 1) * rank, inputs=[x]),
    }
    return {names.replace("#", f"{rank}d"): row for names, row in rows.items()}


def by_name(*tables: dict[str, Any]) -> dict[str, Any]:
    """The value for each name in a key. A name without a dot is in the namespace of the one before it."""
    found = {}
    for names, value in (row for table in tables for row in table.items()):
        space = ""
        for name in names.split():
            space = name[: name.rfind(".") + 1] or space
            found[space + name.rpartition(".")[2]] = value
    return found


BY_NAME = by_name(_ELEMENTWISE, _REDUCTIONS, _PRODUCTS, _SHAPES, _CREATION, _NETWORKS, _LAYERS, _VISION, _TRAINING)
BY_NAME |= by_name(_of_rank(1, SIGNALS), _of_rank(2, IMAGES), _of_rank(3, VOLUMES))
