"""Padding, convolution, pooling and resizing, as functions."""

import itertools
import math
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from convkit.translate.runtime.base import along, cast, category, ntuple, sizes_of, whole, widened
from convkit.translate.runtime.reductions import max

SERVES = ("torch.nn.functional",)


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """Widen the edges.

    Pairs run from the last axis back, even if there is one for every axis. A negative width crops.
    """
    widths = [whole(width) for width in pad]
    for pair in range(len(widths) // 2):
        dim, (before, after) = input.ndim - 1 - pair, widths[2 * pair : 2 * pair + 2]
        if mode in ("constant", "circular") and isinstance(before + after, int) and (before < 0 or after < 0):
            input = along(input, dim, slice(-before if before < 0 else 0, after if after < 0 else None))
            before, after = before * (before > 0), after * (after > 0)
        shape = sizes_of(input)
        if mode == "constant":
            shapes = ([*shape[:dim], width, *shape[dim + 1 :]] for width in (before, after))
            left, right = ([] if _is_zero(s[dim]) else [paddle.full(s, value or 0, input.dtype)] for s in shapes)
            input = paddle.concat([*left, input, *right], dim)
        elif not (_is_zero(before) and _is_zero(after)):
            cells, last = paddle.arange(-before, shape[dim] + after, dtype="int64"), shape[dim] - 1
            if mode == "circular":
                cells = cells % (last + 1)
            elif mode == "replicate":
                cells = (cells.abs() - (cells - last).abs() + last) // 2
            else:
                cells = last - (last - cells.abs()).abs()
            input = widened(paddle.index_select, input, cells, dim)
    return input


def _is_zero(size: Any) -> bool:
    return isinstance(size, int) and size == 0


def _batched(function: Any, rank: int, input: Any, *args: Any, **kwargs: Any) -> Any:
    """torch also takes an input without the batch axis."""
    if input.ndim == rank + 1:
        return function(input.unsqueeze(0), *args, **kwargs).squeeze(0)
    return function(input, *args, **kwargs)


def _margins(padding: Any, kernel: Any, dilation: Any) -> Any:
    """The widths before and after each axis. For "same", the odd cell goes after."""
    if padding == "same":
        return [(span // 2, span - span // 2) for span in (d * (k - 1) for k, d in zip(kernel, dilation, strict=True))]
    return [(width, width) for width in ntuple(0 if padding == "valid" else padding, len(kernel))]


def _last_first(margins: Any) -> Any:
    return [width for pair in reversed(margins) for width in pair]


def _convolution(function: Any, rank: int) -> Any:
    """Convolution, with "same" padding that allows for dilation, and with or without a batch axis."""

    def call(
        input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
    ) -> Any:
        stride, dilation = list(ntuple(stride, rank)), list(ntuple(dilation, rank))
        margins = _margins(padding, weight.shape[2:], dilation)
        if [before for before, _ in margins] != [after for _, after in margins]:
            input, margins = pad(input, _last_first(margins)), [(0, 0)] * rank
        padding = [before for before, _ in margins]
        return _batched(function, rank, input, weight, bias, stride, padding, dilation, int(groups))

    return call


def _transposed(function: Any, rank: int) -> Any:
    """Transposed convolution. `output_padding` may be as large as the dilation, which Paddle's refuses."""

    def call(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Any:
        settings = {"stride": list(ntuple(stride, rank)), "dilation": list(ntuple(dilation, rank)), "groups": groups}
        result = _batched(function, rank, input, weight, **settings)
        pairs = zip(ntuple(padding, rank), ntuple(output_padding, rank), strict=True)
        result = pad(result, _last_first([(-width, extra - width) for width, extra in pairs]))
        return result if bias is None else result + bias.reshape([-1] + [1] * rank)

    return call


def _pool_layout(
    input: Any, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Any:
    """Kernel, stride, output size, and the padding with which rounding down gives torch's windows."""
    kernel, counts, margins = ntuple(kernel_size, rank), [], []
    stride = ntuple(stride or kernel, rank)
    for size, k, s, p, d in zip(sizes_of(input)[-rank:], kernel, stride, ntuple(padding, rank), dilation, strict=True):
        span = d * (k - 1) + 1
        count = (size + 2 * p - span + (s - 1) * bool(ceil_mode)) // s + 1
        count -= bool(ceil_mode) and (count - 1) * s >= size + p  # no window may start in the padding on the right
        counts.append(count)
        margins.append((p, (count - 1) * s + span - size - p))
    return kernel, stride, counts, margins


def _windows(input: Any, kernel: Any, stride: Any, dilation: Any, counts: Any) -> Any:
    """Each window's cells along a new last axis."""
    cells = []
    for offsets in itertools.product(*map(range, kernel)):
        spans = zip(offsets, dilation, stride, counts, strict=True)
        cells.append(input[(..., *(slice(o * d, o * d + (n - 1) * s + 1, s) for o, d, s, n in spans))])
    return paddle.stack(cells, -1)


def _max_pool(function: Any, rank: int) -> Any:
    """The largest value of each window.

    The fifth argument is dilation, which Paddle lacks, and with `ceil_mode` no window starts in the padding.
    """

    def call(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        dilation = ntuple(dilation, rank)
        if not ceil_mode and not return_indices and set(dilation) == {1} and category(input.dtype) == 2:
            settings = (list(ntuple(each, rank)) for each in (kernel_size, stride or kernel_size, padding))
            return _batched(function, rank, input, *settings)
        kernel, stride, counts, margins = _pool_layout(input, rank, kernel_size, stride, padding, dilation, ceil_mode)
        lowest = -math.inf if category(input.dtype) == 2 else paddle.iinfo(input.dtype).min
        padded = pad(input, _last_first(margins), value=lowest)
        values, chosen = max(_windows(padded, kernel, stride, dilation, counts), -1)
        if not return_indices:
            return values
        places = paddle.arange(math.prod(sizes_of(input)[-rank:])).reshape(sizes_of(input)[-rank:])
        places = _windows(pad(places, _last_first(margins)), kernel, stride, dilation, counts)
        places = places.expand([*sizes_of(chosen), sizes_of(places)[-1]])
        return values, paddle.take_along_axis(places, chosen.unsqueeze(-1), -1).squeeze(-1)

    return call


def _avg_pool(function: Any, rank: int) -> Any:
    """The mean of each window. The padding counts toward the mean unless told otherwise; in Paddle it does not."""

    def call(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Any:
        if not ceil_mode and not divisor_override and category(input.dtype) == 2:
            settings = (list(ntuple(each, rank)) for each in (kernel_size, stride or kernel_size, padding))
            return _batched(function, rank, input, *settings, exclusive=not count_include_pad)
        kernel, stride, counts, margins = _pool_layout(input, rank, kernel_size, stride, padding, [1] * rank, ceil_mode)
        padded = pad(input, _last_first(margins)) if set(_last_first(margins)) != {0} else input
        means = _batched(
            function, rank, padded if category(input.dtype) == 2 else padded.astype("float64"), kernel, stride
        )
        cells = np.ones(())
        for size, k, s, count, (p, _) in zip(sizes_of(input)[-rank:], kernel, stride, counts, margins, strict=True):
            starts, edge = np.arange(count) * s - p, p * bool(count_include_pad)
            cells = cells[..., None] * ((starts + k).clip(None, size + edge) - starts.clip(-edge, None))
        scale = math.prod(kernel) / (np.array(divisor_override) if divisor_override else cells)
        return cast(
            means if (scale == 1).all() else means * paddle.to_tensor(np.array(scale), means.dtype), input.dtype
        )

    return call


def _adaptive_sizes(input: Any, output_size: Any, rank: int) -> Any:
    sizes = output_size if isinstance(output_size, (tuple, list)) else [output_size] * rank
    return [own if size is None else int(size) for size, own in zip(sizes, sizes_of(input)[-rank:], strict=True)]


def _adaptive_avg(function: Any, rank: int) -> Any:
    """Average down to a size. `None` keeps an axis, and the batch axis may be missing."""

    def call(input: Any, output_size: Any) -> Any:
        sizes = _adaptive_sizes(input, output_size, rank)
        return _batched(function, rank, input, sizes if rank > 1 else sizes[0])

    return call


def _adaptive_max(function: Any, rank: int) -> Any:
    """Take maxima down to a size. Indices are int64; Paddle's are int32."""

    def call(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        sizes, lead = _adaptive_sizes(input, output_size, rank), sizes_of(input)[:-rank]
        values, indices = function(
            input.reshape([1, -1, *sizes_of(input)[-rank:]]), sizes if rank > 1 else sizes[0], True
        )
        values, indices = values.reshape([*lead, *sizes]), cast(indices, "int64").reshape([*lead, *sizes])
        return (values, indices) if return_indices else values

    return call


def _max_unpool(function: Any, rank: int) -> Any:
    """Put each value back where `indices` says that it came from."""

    def call(
        input: Any, indices: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, output_size: Any = None
    ) -> Any:
        kernel, lead = ntuple(kernel_size, rank), sizes_of(input)[:-rank]
        spans = zip(sizes_of(input)[-rank:], kernel, ntuple(stride or kernel, rank), ntuple(padding, rank), strict=True)
        sizes = list(output_size)[-rank:] if output_size else [(n - 1) * s - 2 * p + k for n, k, s, p in spans]
        blank = paddle.zeros([*lead, math.prod(sizes)], input.dtype)
        return function(blank, -1, indices.flatten(-rank), input.flatten(-rank)).reshape([*lead, *sizes])

    return call


def _lp_pool(function: Any, rank: int) -> Any:
    """The `norm_type`th root of each window's sum of powers."""

    def call(input: Any, norm_type: Any, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> Any:
        means = function(input ** float(norm_type), kernel_size, stride, 0, ceil_mode)
        return (means * math.prod(ntuple(kernel_size, rank))) ** (1 / norm_type)

    return call


def _as_images(function: Any, input: Any, factor: int) -> Any:
    """torch takes any number of batch axes, and Paddle exactly one."""
    result = function(input.reshape([math.prod(sizes_of(input)[:-3]), *sizes_of(input)[-3:]]), factor)
    return result.reshape([*sizes_of(input)[:-3], *sizes_of(result)[1:]])


def unfold_patches(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    """Cut an image into patches, a column for each.

    Dilation, padding and stride come in the reverse of Paddle's order.
    """
    return _batched(F.unfold, 2, input, *(list(ntuple(each, 2)) for each in (kernel_size, stride, padding, dilation)))


def fold(input: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    """Add patches up into an image. Dilation, padding and stride come in the reverse of Paddle's order."""
    settings = (output_size, kernel_size, stride, padding, dilation)
    return _batched(F.fold, 1, input, *(list(ntuple(each, 2)) for each in settings))
