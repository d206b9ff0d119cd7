"""Examples of functions and methods. A row serves each name in its key, as a function, a method and in place."""

from typing import Any

import numpy as np

from convkit.mapping.examples import call, indices, literal, tensor
from convkit.translate.examples.samples import (
    BY_RANK,
    CLASSES,
    COMPLEX,
    COUNTS,
    IMAGES,
    MASK,
    ODD,
    POSITIVE,
    ROWS,
    SHARES,
    SIGNALS,
    SIGNS,
    SQUARE,
    STEPS,
    SYMMETRIC,
    TIES,
    VECTOR,
    WHOLE,
)

_F = "torch.nn.functional"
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
    "torch.Tensor.normal_ uniform exponential log_normal": call(ROWS),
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
    f"{_F}.unfold": call(IMAGES, 2, stride=3),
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


def _of_rank(rank: int) -> dict[str, Any]:
    x, kernel = BY_RANK[rank], [2] * rank
    pooled = [1, 1, *kernel]
    places = literal(np.arange(0, 2 ** (rank + 1), 2).reshape(pooled), "int64")
    return {
        f"conv{rank}d": call(x, tensor(3, 2, *kernel), padding="same", dilation=3),
        f"conv_transpose{rank}d": call(x, tensor(2, 1, *kernel), stride=2, padding=1),
        f"avg_pool{rank}d": call(x, 3, stride=2, padding=1),
        f"max_pool{rank}d": call(x, 2, stride=1, dilation=2),
        f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d": call(x, 2),
        f"lp_pool{rank}d": call(x, 2, 2),
        f"max_unpool{rank}d": call(tensor(*pooled), places, 2),
        f"dropout{rank}d": call(x, 0.5),
    }


ROWS_BY_NAME: dict[str, Any] = _ELEMENTWISE | _REDUCTIONS | _PRODUCTS | _SHAPES | _CREATION | _NETWORKS
ROWS_BY_NAME |= _of_rank(1) | _of_rank(2) | _of_rank(3)
