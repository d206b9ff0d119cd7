"""The forms that write into their first argument, as `add_` does."""

from convkit.translate.runtime.base import in_place
from convkit.translate.runtime.elementwise import (
    abs,
    absolute,
    acos,
    acosh,
    add,
    addcdiv,
    addcmul,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceil,
    clamp,
    clamp_max,
    clamp_min,
    clip,
    copysign,
    cos,
    cosh,
    div,
    divide,
    eq,
    erf,
    erfc,
    erfinv,
    exp,
    exp2,
    expm1,
    floor,
    floor_divide,
    fmod,
    frac,
    ge,
    gt,
    hypot,
    le,
    lerp,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    logit,
    lt,
    masked_fill,
    mul,
    multiply,
    nan_to_num,
    ne,
    neg,
    negative,
    pow,
    reciprocal,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    subtract,
    tan,
    tanh,
    true_divide,
    trunc,
    xlogy,
)
from convkit.translate.runtime.indexing import (
    index_add,
    index_copy,
    index_fill,
    index_put,
    masked_scatter,
    scatter,
    scatter_add,
    scatter_reduce,
)
from convkit.translate.runtime.products import addmm, addmv, addr, baddbmm
from convkit.translate.runtime.reductions import cumprod, cumsum, renorm
from convkit.translate.runtime.shapes import tril, triu

SERVES = ("torch", "torch.Tensor")


add_ = in_place(add)
sub_ = in_place(sub)
mul_ = in_place(mul)
div_ = in_place(div)
pow_ = in_place(pow)
clamp_ = in_place(clamp)
clip_ = in_place(clip)
clamp_min_ = in_place(clamp_min)
clamp_max_ = in_place(clamp_max)
masked_fill_ = in_place(masked_fill)
addcmul_ = in_place(addcmul)
addcdiv_ = in_place(addcdiv)
lerp_ = in_place(lerp)
sqrt_ = in_place(sqrt)
rsqrt_ = in_place(rsqrt)
exp_ = in_place(exp)
log_ = in_place(log)
log2_ = in_place(log2)
log1p_ = in_place(log1p)
sin_ = in_place(sin)
cos_ = in_place(cos)
tanh_ = in_place(tanh)
sigmoid_ = in_place(sigmoid)
erf_ = in_place(erf)
erfinv_ = in_place(erfinv)
reciprocal_ = in_place(reciprocal)
floor_ = in_place(floor)
ceil_ = in_place(ceil)
round_ = in_place(round)
trunc_ = in_place(trunc)
abs_ = in_place(abs)
neg_ = in_place(neg)
sign_ = in_place(sign)
square_ = in_place(square)
remainder_ = in_place(remainder)
fmod_ = in_place(fmod)
floor_divide_ = in_place(floor_divide)
eq_ = in_place(eq)
ne_ = in_place(ne)
lt_ = in_place(lt)
le_ = in_place(le)
gt_ = in_place(gt)
ge_ = in_place(ge)
nan_to_num_ = in_place(nan_to_num)
logical_and_ = in_place(logical_and, tracked=False)
logical_or_ = in_place(logical_or, tracked=False)
logical_not_ = in_place(logical_not, tracked=False)
bitwise_and_ = in_place(bitwise_and)
bitwise_or_ = in_place(bitwise_or)
bitwise_xor_ = in_place(bitwise_xor)
bitwise_not_ = in_place(bitwise_not)
addmm_ = in_place(addmm)
tril_ = in_place(tril)
triu_ = in_place(triu)
scatter_ = in_place(scatter)
scatter_add_ = in_place(scatter_add)
scatter_reduce_ = in_place(scatter_reduce)
index_add_ = in_place(index_add)
index_copy_ = in_place(index_copy)
index_fill_ = in_place(index_fill)
masked_scatter_ = in_place(masked_scatter)
acos_ = in_place(acos)
asin_ = in_place(asin)
atan_ = in_place(atan)
atan2_ = in_place(atan2)
tan_ = in_place(tan)
sinh_ = in_place(sinh)
cosh_ = in_place(cosh)
asinh_ = in_place(asinh)
acosh_ = in_place(acosh)
atanh_ = in_place(atanh)
expm1_ = in_place(expm1)
exp2_ = in_place(exp2)
erfc_ = in_place(erfc)
frac_ = in_place(frac)
log10_ = in_place(log10)
logit_ = in_place(logit)
lgamma_ = in_place(lgamma)
divide_ = in_place(divide)
true_divide_ = in_place(true_divide)
multiply_ = in_place(multiply)
subtract_ = in_place(subtract)
negative_ = in_place(negative)
absolute_ = in_place(absolute)
copysign_ = in_place(copysign)
hypot_ = in_place(hypot)
xlogy_ = in_place(xlogy)
logical_xor_ = in_place(logical_xor, tracked=False)
cumsum_ = in_place(cumsum)
cumprod_ = in_place(cumprod)
baddbmm_ = in_place(baddbmm)
addmv_ = in_place(addmv)
addr_ = in_place(addr)
index_put_ = in_place(index_put)
renorm_ = in_place(renorm)
