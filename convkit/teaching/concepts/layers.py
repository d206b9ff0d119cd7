"""The concepts that networks are made of."""

from __future__ import annotations

from convkit.mapping.examples import literal, tensor
from convkit.teaching.concepts.concept import Concept, concept
from convkit.teaching.concepts.tensors import counting

_IMAGE = tensor(1, 1, 4, 4, low=0, high=5)
_CHANNELS = tensor(1, 2, 2, 2, low=0, high=9)
_ROWS = literal([[1, 2, 3], [0, 0, 3]])
_AFFINE = {"weight": literal([1, 2]), "bias": literal([0, 10])}
_POOL = {"x": _IMAGE, "kernel": [2, 2], "stride": [2, 2], "padding": [0, 0], "ceil_mode": False}
_PADDLE_POOL = "x, kernel_size=each(kernel, 1), strides=each(stride, 1), paddings=each(padding, 0), ceil_mode=ceil_mode"
_ONNX_POOL = "x, kernel_shape=each(kernel, 1), strides=each(stride, 1), pads=twice(padding), ceil_mode=int(ceil_mode)"


def _convolution(names: str, axes: int) -> Concept:
    stride, dilation = f"each(stride, 1, {axes})", f"each(dilation, 1, {axes})"
    window = f"strides={stride}, paddings=each(padding, 0, {axes}), dilations={dilation}"
    pads = f"twice(padding, {axes})"
    tensors = {"x": tensor(1, 1, *[4] * axes, low=0, high=4), "weight": tensor(1, 1, *[2] * axes, low=-1, high=2)}
    return concept(
        names,
        "Slide a filter over the input. Each output is the sum of a window times the filter, plus a bias.",
        tensors | {"bias": None, "stride": [1] * axes, "padding": [0] * axes, "dilation": [1] * axes, "groups": 1},
        rf"(torch|paddle)\.(nn\.Conv|conv){axes}[dD]"
        + r" aten\.convolution\.\w+ paddle\.depthwise_conv2d" * (axes == 2),
        torch=f"F.conv{axes}d(x, weight, bias, stride, padding, dilation, groups)",
        aten=f"conv{axes}d",
        paddle=f"F.conv{axes}d",
        paddle_op=f"conv{axes}d(x, weight, {window}, groups=groups)" if axes > 1 else "",
        onnx=f"Conv(x, weight, bias, strides={stride}, pads={pads}, dilations={dilation}, group=groups)",
    )


def _softmax(names: str, summary: str, name: str, onnx: str) -> Concept:
    return concept(
        names,
        summary,
        {"x": _ROWS, "axis": 1},
        rf"(torch|paddle)\.(nn\.{onnx}|(Tensor\.)?{name}) aten\._{name}\.default",
        torch=f"F.{name}(x, axis)",
        aten=f"{name}.int",
        paddle=f"F.{name}",
        paddle_op=f"{name}(x, axis=axis)",
        onnx=f"{onnx}(x, axis=axis)",
    )


def _resize(names: str, summary: str, mode: str, onnx: str, also: str = "") -> Concept:
    places = "coordinate_transformation_mode=either(align_corners, 'half_pixel', 'align_corners')"
    sizes = "out_h=item(size, 0), out_w=item(size, 1)"
    return concept(
        names,
        summary,
        {"x": counting(1, 1, 2, 2), "size": [2, 4], "align_corners": False},
        also,
        torch=f"F.interpolate(x, size, mode='{mode}', align_corners=align_corners)",
        aten=f"upsample_{mode}2d.vec(x, size, align_corners, None)",
        paddle="F.interpolate",
        paddle_op=f"{mode}_interp(x, {sizes}, align_corners=align_corners, align_mode=0)",
        onnx=f"Resize(x, sizes=after_batch_and_channels(size, x), mode='{onnx}', {places})",
    )


def _recurrent(names: str, summary: str, name: str, aten: str) -> Concept:
    return concept(names, summary, also=rf"aten\.{aten}\.input paddle\.rnn onnx\.{name} \w+\.nn\.(Simple)?{name}")


CONCEPTS = [
    _convolution("convolution, conv, convolutional layer, 2d convolution, depthwise convolution", 2),
    _convolution("1d convolution", 1),
    _convolution("3d convolution", 3),
    concept(
        "transposed convolution, deconvolution, deconv, conv transpose, fractionally strided convolution",
        "Each input element adds a copy of the filter, times itself, to the output. The stride spaces the copies.",
        {"x": counting(1, 1, 2, 2), "weight": counting(1, 1, 2, 2), "bias": None, "stride": [2, 2], "padding": [0, 0]},
        r"aten\.conv_transpose[13]d\.\w+ torch\.(nn\.functional\.)?conv_transpose[123]d paddle\.conv3d_transpose "
        r"torch\.nn\.ConvTranspose[123]d paddle\.nn\.Conv[123]DTranspose paddle\.depthwise_conv2d_transpose",
        torch="F.conv_transpose2d(x, weight, bias, stride, padding)",
        aten="conv_transpose2d.input",
        paddle="F.conv2d_transpose",
        paddle_op="conv2d_transpose(x, weight, strides=each(stride, 1), paddings=each(padding, 0))",
        onnx="ConvTranspose(x, weight, bias, strides=each(stride, 1), pads=twice(padding))",
    ),
    concept(
        "max pooling, max pool, pooling, pool",
        "The largest element of each window.",
        _POOL,
        r"aten\.max_pool[123]d(_with_indices)?\.default \w+\.(nn\.functional\.max_pool|max_pool|nn\.MaxPool)[123][dD] "
        r"paddle\.max_pool[23]d_with_index paddle\.pool3d",
        torch="F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil_mode)",
        aten="max_pool2d(x, kernel, stride, padding, [1, 1], ceil_mode)",
        paddle="F.max_pool2d",
        paddle_op=f"pool2d({_PADDLE_POOL}, pooling_type='max')",
        onnx=f"MaxPool({_ONNX_POOL})",
    ),
    concept(
        "average pooling, avg pool, avg pooling, mean pooling",
        "The mean of each window.",
        _POOL | {"count_padding": True},
        r"aten\.avg_pool[13]d\.default \w+\.(nn\.functional\.avg_pool|avg_pool|nn\.AvgPool)[123][dD] paddle\.pool3d",
        torch="F.avg_pool2d(x, kernel, stride, padding, ceil_mode, count_padding)",
        aten="avg_pool2d",
        paddle="F.avg_pool2d(x, kernel, stride, padding, ceil_mode, exclusive=opposite(count_padding))",
        paddle_op=f"pool2d({_PADDLE_POOL}, exclusive=opposite(count_padding), pooling_type='avg')",
        onnx=f"AveragePool({_ONNX_POOL}, count_include_pad=int(count_padding))",
    ),
    concept(
        "global average pooling, adaptive average pooling, global pooling",
        "The mean of each channel. It is adaptive pooling to one cell.",
        {"x": _CHANNELS},
        r"aten\._?adaptive_avg_pool[123]d\.default \w+\.nn\.(functional\.adaptive_avg_pool|AdaptiveAvgPool)[123][dD]",
        torch="F.adaptive_avg_pool2d(x, [1, 1])",
        aten="adaptive_avg_pool2d",
        paddle="F.adaptive_avg_pool2d",
        paddle_op="pool2d(x, kernel_size=[1, 1], adaptive=True, pooling_type='avg')",
        onnx="GlobalAveragePool(x)",
    ),
    concept(
        "linear layer, dense, dense layer, fully connected, fully connected layer, fc, linear",
        "Each output is the sum of the inputs times a row of weights, plus a bias.",
        {"x": _ROWS, "weight": literal([[1, 0, -1], [2, 1, 0]]), "bias": literal([10, 20])},
        r"(torch|paddle)\.nn\.Linear aten\.addmm\.default",
        torch="F.linear(x, weight, bias)",
        aten="linear",
        paddle="F.linear(x, transposed(weight), bias)",
        paddle_op="linear_v2(x, transposed(weight), bias)",
        onnx="Gemm(x, weight, bias, transB=1)",
    ),
    concept(
        "matrix multiplication, matrix product, matrix multiply",
        "Each output is the sum of a row of a times a column of b.",
        {"a": _ROWS, "b": counting(3, 2)},
        r"aten\.(b?mm|mv)\.default (torch|paddle)\.(Tensor\.)?(b?mm|mv) paddle\.matmul_v1",
        torch="matmul(a, b)",
        aten="matmul",
        paddle="matmul",
        paddle_op="matmul",
        onnx="MatMul",
    ),
    concept(
        "dot product, inner product",
        "The sum of two vectors' products.",
        {"a": counting(3), "b": literal([1, 0, 2])},
        torch="dot(a, b)",
        aten="dot",
        paddle="dot",
        paddle_op="dot",
        onnx="MatMul",
    ),
    concept(
        "einsum, einstein summation",
        "Multiply along the letters that repeat, and sum over those that the result lacks.",
        {"equation": "ij,jk->ik", "a": _ROWS, "b": counting(3, 2)},
        torch="einsum(equation, a, b)",
        aten="einsum(equation, [a, b])",
        paddle="einsum",
        paddle_op="einsum([a, b], equation=equation)",
        onnx="Einsum(a, b, equation=equation)",
    ),
    _softmax("softmax", "exp(x), scaled so that it sums to 1 along an axis.", "softmax", "Softmax"),
    _softmax("log softmax", "The logarithm of softmax, without overflow.", "log_softmax", "LogSoftmax"),
    concept(
        "batch normalization, batch norm, batch normalisation, batchnorm",
        "At inference: take a stored mean from each channel, divide by a stored deviation, then scale and shift.",
        {"x": _CHANNELS, "mean": literal([1, 2]), "variance": literal([1, 4]), **_AFFINE, "eps": 1e-5},
        r"(torch|paddle)\.nn\.BatchNorm([123][dD])? aten\._?native_batch_norm\w*\.default",
        torch="F.batch_norm(x, mean, variance, weight, bias, eps=eps)",
        aten="batch_norm(x, weight, bias, mean, variance, False, 0.1, eps, False)",
        paddle="F.batch_norm(x, mean, variance, weight, bias, epsilon=eps)",
        paddle_op="batch_norm(x, mean, variance, weight, bias, epsilon=eps)",
        onnx="BatchNormalization(x, weight, bias, mean, variance, epsilon=eps)",
    ),
    concept(
        "layer normalization, layer norm, layer normalisation",
        "Give the last axes a mean of 0 and a variance of 1, then scale and shift.",
        {"x": literal([[1, 3], [6, 2]]), "shape": [2], **_AFFINE, "eps": 1e-5},
        r"(torch|paddle)\.nn\.LayerNorm aten\.native_layer_norm\.default",
        torch="F.layer_norm(x, shape, weight, bias, eps)",
        aten="layer_norm",
        paddle="F.layer_norm",
        paddle_op="layer_norm(x, weight, bias, epsilon=eps, begin_norm_axis=last_axes(shape, x))",
        onnx="LayerNormalization(x, weight, bias, axis=last_axes(shape, x), epsilon=eps)",
    ),
    concept(
        "instance normalization, instance norm, instance normalisation",
        "Give each channel of each sample a mean of 0 and a variance of 1, then scale and shift.",
        {"x": _CHANNELS, **_AFFINE, "eps": 1e-5},
        r"(torch|paddle)\.nn\.InstanceNorm[123][dD]",
        torch="F.instance_norm(x, weight=weight, bias=bias, eps=eps)",
        aten="instance_norm(x, weight, bias, None, None, True, 0.1, eps, False)",
        paddle="F.instance_norm",
        paddle_op="instance_norm(x, weight, bias, epsilon=eps)",
        onnx="InstanceNormalization(x, weight, bias, epsilon=eps)",
    ),
    concept(
        "group normalization, group norm, group normalisation",
        "Give each group of channels a mean of 0 and a variance of 1, then scale and shift each channel.",
        {"x": _CHANNELS, "groups": 1, **_AFFINE, "eps": 1e-5},
        r"(torch|paddle)\.nn\.GroupNorm",
        torch="F.group_norm(x, groups, weight, bias, eps)",
        aten="group_norm",
        paddle="F.group_norm(x, groups, weight=weight, bias=bias, epsilon=eps)",
        paddle_op="group_norm(x, weight, bias, epsilon=eps, groups=groups)",
        onnx="GroupNormalization(x, weight, bias, epsilon=eps, num_groups=groups)",
    ),
    concept(
        "rms normalization, rms norm",
        "Divide by the root of the mean square along the last axes, then scale.",
        also=r"aten\.rms_norm\.default torch\.nn\.(RMSNorm|functional\.rms_norm) onnx\.RMSNormalization",
    ),
    concept(
        "embedding, lookup table, embedding lookup, word embedding",
        "Look up a row of a table for each id.",
        {"table": counting(3, 2), "ids": literal([2, 0, 2], "int64"), "padding_idx": None},
        r"(torch|paddle)\.nn\.Embedding paddle\.lookup_table",
        torch="F.embedding(ids, table, padding_idx)",
        aten="embedding(table, ids, or_minus_one(padding_idx))",
        paddle="F.embedding",
        paddle_op="embedding(ids, table, padding_idx=or_minus_one(padding_idx))",
        onnx="Gather(table, ids)",
    ),
    concept(
        "nearest resize, upsample, upsampling, resize, interpolate, interpolation, nearest neighbour",
        "Change an image's size. Each output copies one input element.",
        {"x": counting(1, 1, 2, 2), "size": [2, 4]},
        r"aten\._?upsample_nearest\w+\.\w+ onnx\.Upsample paddle\.nearest_interp_v1 "
        r"\w+\.nn\.(Upsample|functional\.upsample|UpsamplingNearest2[dD])",
        torch="F.interpolate(x, size, mode='nearest')",
        aten="upsample_nearest2d.vec(x, size, None)",
        paddle="F.interpolate",
        paddle_op="nearest_interp(x, out_h=item(size, 0), out_w=item(size, 1), align_corners=False)",
        onnx="Resize(x, sizes=after_batch_and_channels(size, x), mode='nearest', "
        "coordinate_transformation_mode='asymmetric', nearest_mode='floor')",
    ),
    _resize(
        "linear resize, bilinear interpolation, linear interpolation, bilinear upsampling, bilinear resize",
        "Change an image's size. Each output mixes the two nearest elements on each axis.",
        "bilinear",
        "linear",
        r"aten\._?upsample_(bi|tri)?linear\w+\.\w+ paddle\.(bi|tri)?linear_interp(_v1)? "
        r"\w+\.nn\.UpsamplingBilinear2[dD]",
    ),
    _resize(
        "cubic resize, bicubic, bicubic interpolation",
        "Change an image's size. Each output mixes the four nearest elements on each axis.",
        "bicubic",
        "cubic",
        r"aten\._upsample_bicubic2d_aa\.\w+",
    ),
    concept(
        "grid sampling, grid sample, warp",
        "Read an image at given places, from -1 at one edge to 1 at the other.",
        {"x": counting(1, 1, 2, 2), "grid": literal([[[[-1, -1], [0, 0], [0.5, 0.5]]]]), "align_corners": False},
        r"aten\.grid_sampler_[23]d\.default",
        torch="F.grid_sample(x, grid, align_corners=align_corners)",
        aten="grid_sampler(x, grid, 0, 0, align_corners)",
        paddle="F.grid_sample",
        paddle_op="grid_sample",
        onnx="GridSample(x, grid, align_corners=int(align_corners))",
    ),
    concept(
        "pixel shuffle, depth to space, sub-pixel convolution",
        "Move blocks of channels into blocks of pixels.",
        {"x": counting(1, 4, 1, 2), "factor": 2},
        r"(torch|paddle)\.nn\.PixelShuffle torch\.pixel_shuffle",
        torch="F.pixel_shuffle(x, factor)",
        aten="pixel_shuffle",
        paddle="F.pixel_shuffle",
        paddle_op="pixel_shuffle(x, upscale_factor=factor)",
        onnx="DepthToSpace(x, blocksize=factor, mode='CRD')",
    ),
    concept(
        "patch extraction, im2col, image to columns",
        "Lay each window of an image out as a column.",
        {"x": counting(1, 1, 2, 3), "kernel": [2, 2], "stride": [1, 1]},
        r"(torch|paddle)\.nn\.Unfold",
        torch="F.unfold(x, kernel, 1, 0, stride)",
        aten="im2col(x, kernel, [1, 1], [0, 0], stride)",
        paddle="F.unfold(x, kernel, stride)",
        paddle_op="unfold(x, kernel_sizes=each(kernel, 1), strides=each(stride, 1))",
    ),
    concept(
        "attention, self-attention, scaled dot-product attention, multi-head attention, sdpa",
        "Each query mixes the values, with the softmax of its products with the keys as weights.",
        {
            "query": literal([[[[1, 0], [0, 2], [1, 1]]]]),
            "key": literal([[[[1, 0], [0, 1], [2, 2]]]]),
            "value": counting(1, 1, 3, 2),
            "causal": True,
        },
        r"\w+\.nn\.Multi[hH]eadAttention",
        torch="F.scaled_dot_product_attention(query, key, value, is_causal=causal)",
        aten="scaled_dot_product_attention(query, key, value, None, 0.0, causal)",
        paddle="compat.nn.functional.scaled_dot_product_attention",
        onnx="Attention(query, key, value, is_causal=int(causal))",
    ),
    concept(
        "dropout",
        "In training, set elements to 0 at random. At inference, do nothing.",
        {"x": _ROWS},
        r"(torch|paddle)\.nn\.Dropout",
        torch="F.dropout(x, 0.5, training=False)",
        aten="dropout(x, 0.5, False)",
        paddle="F.dropout",
        paddle_op="dropout(x, p=0.5, is_test=True, mode='upscale_in_train')",
        onnx="Dropout(x)",
    ),
    concept(
        "cross entropy, cross entropy loss",
        "The mean of minus the log softmax of each right class.",
        {"scores": _ROWS, "labels": literal([2, 0], "int64")},
        r"(torch|paddle)\.nn\.CrossEntropyLoss paddle\.cross_entropy_with_softmax",
        torch="F.cross_entropy(scores, labels)",
        aten="cross_entropy_loss",
        paddle="F.cross_entropy",
        onnx="SoftmaxCrossEntropyLoss",
    ),
    _recurrent("lstm, long short-term memory", "A recurrent layer with a cell state and three gates.", "LSTM", "lstm"),
    _recurrent("gru, gated recurrent unit", "A recurrent layer with a reset gate and an update gate.", "GRU", "gru"),
    _recurrent(
        "recurrent layer, rnn", "Each step mixes its input with the last step's state.", "RNN", "rnn_(tanh|relu)"
    ),
    concept(
        "branch, if, conditional",
        "Run one of two graphs, by a value that the model computes.",
        also=r"higher_order\.cond paddle\.if onnx\.If",
    ),
    concept(
        "loop, while, while loop",
        "Run a graph again for as long as a condition holds.",
        also=r"higher_order\.while_loop paddle\.while onnx\.Loop",
    ),
    concept(
        "quantization, quantisation, quantize",
        "Store a float as an integer: divide by a scale, round, and add a zero point.",
        also=r"onnx\.QuantizeLinear paddle\.quantize_linear",
    ),
]
