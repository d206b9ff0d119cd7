"""Multi-head attention and the Transformer layers."""

import copy
import math
import types
from typing import Any

import paddle

from convkit.translate.runtime import Dropout, zeros_
from convkit.translate.runtime.base import cast, finish, new_parameter, refuse, sizes_of
from convkit.translate.runtime.elementwise import masked_fill
from convkit.translate.runtime.functional import _attention_weights, dropout, gelu, linear, relu, softmax
from convkit.translate.runtime.initializers import xavier_normal_, xavier_uniform_
from convkit.translate.runtime.layers import Linear
from convkit.translate.runtime.norm_layers import LayerNorm
from convkit.translate.runtime.shapes import split, transpose
from convkit.translate.runtime.spatial import pad

SERVES = ("torch.nn",)


def _additive(mask: Any, dtype: Any) -> Any:
    """A boolean mask marks what may not be seen; in Paddle it marks what may."""
    if mask.dtype == paddle.bool:
        return masked_fill(paddle.zeros(mask.shape, dtype), mask, -math.inf)
    return cast(mask, dtype)


class MultiheadAttention(paddle.nn.Layer):
    """Attention with several heads.

    Position comes first unless `batch_first`, true in a mask hides, and one matrix holds all three projections.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: Any = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: Any = None,
        vdim: Any = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        where = {"device": device, "dtype": dtype}
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim, self.dropout = num_heads, embed_dim // num_heads, dropout
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        joint = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        for name, width in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            self.add_parameter(f"{name}_proj_weight", None if joint else new_parameter(embed_dim, width, **where))
        self.add_parameter("in_proj_weight", new_parameter(3 * embed_dim, embed_dim, **where) if joint else None)
        for weight in self.parameters():
            xavier_uniform_(weight)
        self.add_parameter("in_proj_bias", new_parameter(3 * embed_dim, **where) if bias else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, **where)
        if bias:
            zeros_(self.out_proj.bias)
        for name in ("bias_k", "bias_v"):
            self.add_parameter(name, xavier_normal_(new_parameter(1, 1, embed_dim, **where)) if add_bias_kv else None)

    def _heads(self, inputs: Any) -> Any:
        """Query, key and value, projected, as batch, head, position, feature."""
        apart = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = apart if self.in_proj_weight is None else split(self.in_proj_weight, self.embed_dim)
        biases = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, self.embed_dim)
        heads = []
        for index, extra in enumerate((None, self.bias_k, self.bias_v)):
            x = linear(inputs[index], weights[index], biases[index])
            x = x if extra is None else paddle.concat([x, extra.expand([sizes_of(x)[0], 1, -1])], 1)
            x = pad(x, [0, 0, 0, 1]) if self.add_zero_attn and index else x
            heads.append(transpose(x.reshape([0, 0, self.num_heads, self.head_dim]), 1, 2))
        return heads

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint about attn_mask, which must be given too")
        single, inputs = query.ndim == 2, [query, key, value]
        inputs = [x.unsqueeze(0) if single else x if self.batch_first else transpose(x, 0, 1) for x in inputs]
        query, key, value = MultiheadAttention._heads(self, inputs)
        scores = paddle.matmul(query * self.head_dim**-0.5, key, transpose_y=True)
        if attn_mask is not None and attn_mask.ndim == 3:
            attn_mask = attn_mask.reshape([-1, self.num_heads, *attn_mask.shape[1:]])
        if key_padding_mask is not None:
            key_padding_mask = key_padding_mask.reshape([-1, 1, 1, key_padding_mask.shape[-1]])
        for mask in (attn_mask, key_padding_mask):
            if mask is not None:
                scores = scores + pad(
                    _additive(mask, scores.dtype), [0, (self.bias_k is not None) + self.add_zero_attn]
                )
        weights = softmax(scores, -1) if need_weights else _attention_weights(scores)  # torch's two kernels differ
        weights = dropout(weights, self.dropout, self.training)
        mixed = transpose(paddle.matmul(weights, value), 1, 2).flatten(2)
        mixed = mixed.squeeze(0) if single else mixed if self.batch_first else transpose(mixed, 0, 1)
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights.squeeze(0) if single else weights
        return linear(mixed, self.out_proj.weight, self.out_proj.bias), weights if need_weights else None


def multi_head_attention_forward(
    query: Any,
    key: Any,
    value: Any,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Any,
    in_proj_bias: Any,
    bias_k: Any,
    bias_v: Any,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Any,
    out_proj_bias: Any,
    training: bool = True,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Any = None,
    k_proj_weight: Any = None,
    v_proj_weight: Any = None,
    static_k: Any = None,
    static_v: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    """What `MultiheadAttention` computes, on weights that you hold yourself. Position comes first."""
    refuse(static_k=static_k is not None, static_v=static_v is not None)
    layer: Any = types.SimpleNamespace(embed_dim=embed_dim_to_check, num_heads=num_heads, batch_first=False)
    layer.head_dim, layer.dropout, layer.training = embed_dim_to_check // num_heads, dropout_p, training
    layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight = q_proj_weight, k_proj_weight, v_proj_weight
    layer.in_proj_weight, layer.in_proj_bias = None if use_separate_proj_weight else in_proj_weight, in_proj_bias
    layer.bias_k, layer.bias_v, layer.add_zero_attn = bias_k, bias_v, add_zero_attn
    layer.out_proj = types.SimpleNamespace(weight=out_proj_weight, bias=out_proj_bias)
    options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
    return MultiheadAttention.forward(layer, query, key, value, *options)


class _TransformerLayer(paddle.nn.Layer):
    """Attention and a feed-forward block, each with a shortcut and a norm.

    Position comes first unless `batch_first`, true in a mask hides, and the weights have torch's names.
    """

    attentions: tuple[str, ...] = ("self_attn",)

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: Any = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shared = {"bias": bias, "device": device, "dtype": dtype}
        for name in self.attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared))
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        for block in range(1, len(self.attentions) + 2):
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **shared))
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = {"relu": relu, "gelu": gelu}[activation] if isinstance(activation, str) else activation

    def _residual(self, norm: Any, x: Any, block: Any, *args: Any) -> Any:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    # The blocks have torch's names, because subclasses call and override them.
    def _sa_block(self, x: Any, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False) -> Any:
        masks = {"key_padding_mask": key_padding_mask, "attn_mask": attn_mask, "is_causal": is_causal}
        return self.dropout1(self.self_attn(x, x, x, need_weights=False, **masks)[0])

    def _ff_block(self, x: Any) -> Any:
        last = getattr(self, f"dropout{len(self.attentions) + 1}")
        return last(self.linear2(self.dropout(self.activation(self.linear1(x)))))


class TransformerEncoderLayer(_TransformerLayer):
    def forward(self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False) -> Any:
        x = self._residual(self.norm1, src, self._sa_block, src_mask, src_key_padding_mask, is_causal)
        return self._residual(self.norm2, x, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        x = self._residual(self.norm1, tgt, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._residual(
            self.norm2, x, self._mha_block, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._residual(self.norm3, x, self._ff_block)

    def _mha_block(self, x: Any, mem: Any, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False) -> Any:
        masks = {"key_padding_mask": key_padding_mask, "attn_mask": attn_mask, "is_causal": is_causal}
        return self.dropout2(self.multihead_attn(x, mem, mem, need_weights=False, **masks)[0])


class TransformerEncoder(paddle.nn.Layer):
    """Copies of one layer, which start with the same weights. As in torch, inference may zero the padding."""

    def __init__(
        self,
        encoder_layer: Any,
        num_layers: int,
        norm: Any = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = paddle.nn.LayerList([copy.deepcopy(encoder_layer) for _ in range(num_layers)])
        self.num_layers, self.norm, self.enable_nested_tensor = num_layers, norm, enable_nested_tensor

    def _skips_padding(self, src: Any, padding: Any) -> Any:
        """Whether torch would take its fast path, which leaves out the padded positions."""
        first = self.layers[0]
        if not self.enable_nested_tensor or not isinstance(first, TransformerEncoderLayer) or first.training:
            return False
        attention, activation = first.self_attn, first.activation
        usual = activation in (relu, gelu, paddle.nn.functional.relu) or type(activation).__name__ in ("ReLU", "GELU")
        fits = attention.batch_first and attention.num_heads % 2 == 0 and attention.in_proj_bias is not None
        learning = paddle.is_grad_enabled() and not (src.stop_gradient and first.linear1.weight.stop_gradient)
        if not usual or not fits or first.norm_first or learning or src.ndim != 3:
            return False
        return (padding[:, 1:] | ~padding[:, :-1]).all()

    def forward(self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None) -> Any:
        x = src
        for layer in self.layers:
            x = layer(x, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        if mask is None and src_key_padding_mask is not None:
            padding = cast(src_key_padding_mask, "bool")
            x = masked_fill(x, padding.unsqueeze(-1), 0) if self._skips_padding(src, padding) else x
        return x if self.norm is None else self.norm(x)


class TransformerDecoder(paddle.nn.Layer):
    """Copies of one decoder layer, in turn, and then `norm` if there is one."""

    def __init__(self, decoder_layer: Any, num_layers: int, norm: Any = None) -> None:
        super().__init__()
        self.layers = paddle.nn.LayerList([copy.deepcopy(decoder_layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def forward(self, tgt: Any, memory: Any, *masks: Any, **named: Any) -> Any:
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, **named)
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(paddle.nn.Layer):
    """An encoder and a decoder.

    Position comes first unless `batch_first`, and both stacks end in a norm, which Paddle's do not.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: Any = 0.1,
        activation: Any = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shared = (bias, device, dtype)
        layer = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, *shared)
        norms = [LayerNorm(d_model, layer_norm_eps, True, *shared) for _ in range(2)]
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*layer), num_encoder_layers, norms[0]
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*layer), num_decoder_layers, norms[1]
        )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for weight in self.parameters():
            if weight.ndim > 1:
                xavier_uniform_(weight)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: Any = None,
        tgt_is_causal: Any = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: Any, device: Any = None, dtype: Any = None) -> Any:
        return finish(paddle.triu(paddle.full([sz, sz], -math.inf), 1), device=device, dtype=dtype)
