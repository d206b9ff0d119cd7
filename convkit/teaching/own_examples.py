"""Calls for the ops that share a rule, and do not take the arguments of its examples."""

from __future__ import annotations

from typing import Any

import numpy as np

from convkit.mapping.examples import Example, call, indices, literal, tensor

STAND_INS = {
    "aten.narrow.Tensor": ("aten.narrow.default", "torch cannot capture it alone, and only the start's type differs"),
    "operator.xor": ("aten.__xor__.Tensor", "torch cannot capture it on two numbers"),
    "paddle.fill_zeros_like": ("paddle.full_like", "Paddle 3 has dropped it, and it is that op with a value of 0"),
    "paddle.sync_batch_norm": ("paddle.batch_norm", "it needs a GPU, and is the same at inference"),
    "transformers.grouped_mm_fallback.default": ("aten._grouped_mm.default", "it is transformers' copy of that op"),
}
"""Ops that cannot run alone, each with the alias that runs in its place, and why."""

_X, _INTEGERS = literal([[-4, -1, 0], [1, 2, 5]]), literal([[1, 2, 3], [4, 5, 6]], "int64")
_FLAGS, _BITS = literal([[1, 0, 1], [1, 1, 1]], "bool"), literal([3, 5, 12], "int32")
_ROW, _NUMBER, _INDEX = literal([1, 0, 2]), literal(1.0), literal([[2], [0]], "int64")
_SPACES = {1: tensor(1, 1, 4), 2: tensor(1, 1, 3, 4), 3: tensor(1, 1, 2, 3, 4)}
_SCORES = tensor(1, 3, 2, 2), indices(1, 2, 2, below=3)

_ATEN: dict[str, Example] = {
    "add.Scalar sub.Scalar mul.Scalar div.Scalar floor_divide.Scalar fmod.Scalar remainder.Scalar": call(_X, 2),
    "eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar clamp_min copysign.Scalar": call(_X, -1),
    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar __and__.Scalar __or__.Scalar": call(_INTEGERS, 3),
    "__xor__.Scalar __lshift__.Scalar __rshift__.Scalar isin.Tensor_Scalar": call(_INTEGERS, 1),
    "bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar": call(_INTEGERS, 1),
    "bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor": call(6, _INTEGERS),
    "bitwise_left_shift.Scalar_Tensor bitwise_right_shift.Scalar_Tensor": call(24, _INTEGERS),
    "remainder.Scalar_Tensor isin.Scalar_Tensor xlogy.Scalar_Self": call(5, _INTEGERS),
    "xlogy.Scalar_Other": call(_X, 2.0),
    "div.Scalar_mode": call(_X, 2, rounding_mode="floor"),
    "clamp_min.Tensor clamp_max.Tensor rsub.Tensor mv": call(_X, _ROW),
    "vdot": call(_ROW, literal([3, 4, 5])),
    "mm": call(_X, tensor(3, 2)),
    "bmm": call(tensor(2, 2, 3), tensor(2, 3, 2)),
    "addmv": call(tensor(2), _X, _ROW),
    "all count_nonzero": call(_FLAGS),
    "all.dims any.dims": call(_FLAGS, [1]),
    "sum prod nanmedian": call(literal([[1, 2, 3], [1, 2, 5]])),
    "frac": call(literal([-1.75, -0.5, 0.25, 2.5])),
    "arange.start": call(2, 7),
    "argsort.stable sort.stable": call(literal([2, 1, 2, 0]), stable=True),
    "bucketize.Scalar": call(2.5, literal([1, 2, 4])),
    "searchsorted.Scalar": call(literal([1, 2, 4]), 2.5),
    "quantile nanquantile": call(_X, literal([0.25, 0.5]), 1),
    "fill.Tensor": call(_X, _NUMBER),
    "masked_fill.Tensor": call(_X, _FLAGS, _NUMBER),
    "index_fill.int_Tensor": call(_X, 1, literal([0, 2], "int64"), _NUMBER),
    "linspace.Scalar_Tensor logspace.Scalar_Tensor": call(0, _NUMBER, 5),
    "linspace.Tensor_Scalar logspace.Tensor_Scalar": call(_NUMBER, 3, 5),
    "linspace.Tensor_Tensor logspace.Tensor_Tensor": call(_NUMBER, literal(3.0), 5),
    "empty_permuted": call([0, 3], [1, 0]),
    "_softmax _log_softmax": call(_X, 1, False),
    "meshgrid": call([tensor(2), tensor(3)]),
    "squeeze": call(tensor(2, 1, 3)),
    "squeeze.dims": call(tensor(1, 2, 1), [0, 2]),
    "scatter.value": call(_X, 1, _INDEX, 9),
    "scatter.reduce": call(_X, 1, _INDEX, literal([[10], [20]]), reduce="add"),
    "where.Scalar": call(_FLAGS, 1.0, -1.0),
    "where.ScalarSelf": call(_FLAGS, 9.0, _X),
    "to.other": call(_X, _INTEGERS),
    "to.device": call(_X, "cpu", np.dtype("int64")),
    "to.dtype_layout _to_copy": call(_X, dtype=np.dtype("int64")),
    "_unique": call(literal([3, 1, 3, 2], "int64"), True, True),
    "embedding_bag": call(tensor(4, 2), literal([0, 3, 1], "int64"), literal([0, 2], "int64")),
    "nll_loss2d": call(*_SCORES),
    "nll_loss2d_forward": call(*_SCORES, None, 1, -100),
    "nll_loss_forward": call(_X, literal([2, 0], "int64"), None, 1, -100),
    "grid_sampler_3d": call(_SPACES[3], tensor(1, 1, 2, 2, 3, low=-1, high=1), 0, 0, False),
    "max_unpool3d": call(tensor(1, 1, 1, 1, 2), literal([[[[[1, 14]]]]], "int64"), [2, 2, 4], [2] * 3, [0] * 3),
    "conv_transpose1d": call(_SPACES[1], tensor(1, 1, 2), None, [2]),
    "conv_transpose3d.input": call(tensor(1, 1, 1, 2, 2), tensor(1, 1, 2, 2, 2), None, [2] * 3),
    "_adaptive_avg_pool3d": call(_SPACES[3], [2, 2, 2]),
    "upsample_linear1d upsample_linear1d.vec": call(_SPACES[1], [7], False, None),
    "upsample_trilinear3d upsample_trilinear3d.vec": call(_SPACES[3], [2, 3, 7], False, None),
}
for _axes, _x in _SPACES.items():
    _d, _twos, _ones = f"{_axes}d", [2] * _axes, [1] * _axes
    _ATEN[f"upsample_nearest{_d} _upsample_nearest_exact{_d}"] = call(_x, [*_x.shape[2:-1], 7])
    if _axes > 1:
        _ATEN[f"reflection_pad{_d} replication_pad{_d}"] = call(_x, [2, 1, *[1, 0] * (_axes - 1)])
    if _axes != 2:
        _ATEN[f"adaptive_avg_pool{_d} adaptive_max_pool{_d}"] = call(_x, _twos)
        _ATEN[f"avg_pool{_d} max_pool{_d} max_pool{_d}_with_indices"] = call(_x, _twos, _ones)
        _ATEN[f"conv{_d}.padding"] = call(_x, tensor(1, 1, *[3] * _axes), None, _ones, "same")
        _ATEN[f"upsample_nearest{_d}.vec _upsample_nearest_exact{_d}.vec"] = call(_x, [*_x.shape[2:-1], 7], None)

_SAMPLING: dict[str, Any] = {"align_corners": False, "align_mode": 0}
_OTHERS = {
    "operator.and_ operator.or_ operator.lshift operator.rshift": call(12, 2),
    "operator.eq operator.ne operator.lt operator.le operator.gt operator.ge torch.sym_max torch.sym_min": call(3, 5),
    "paddle.linear_interp_v2": call(_SPACES[1], out_w=7, **_SAMPLING),
    "paddle.trilinear_interp_v2": call(_SPACES[3], out_d=2, out_h=3, out_w=7, **_SAMPLING),
    "onnx.BitwiseAnd onnx.BitwiseXor": call(_BITS, literal([6], "int32")),
    "onnx.Scatter": call(_X, _INDEX, literal([[10], [20]]), axis=1, opset=10),
}

for _rank in (1, 3):
    _window = _SPACES[_rank], [2] * _rank, [1] * _rank, [0] * _rank
    _OTHERS[f"convkit.avg_pool{_rank}d.default"] = call(*_window, False, True, *[None] * (_rank > 1))
    _OTHERS[f"convkit.max_pool{_rank}d_with_indices.default"] = call(*_window, [1] * _rank, False)

OWN_EXAMPLES = {op: example for ops, example in _OTHERS.items() for op in ops.split()} | {
    f"aten.{op}" if "." in op else f"aten.{op}.default": example for ops, example in _ATEN.items() for op in ops.split()
}
