"""The helpers that are one call of another function, each with its docstring.

They stand under the name of the runtime module that they belong with. An `@` gives one the decorator `op`.
"""

MIXING = "A function of two operands, which may be numbers or differ in dtype: Paddle mixes no integers with floats."

ONE_LINERS = {
    "autograd": {
        "is_tensor(obj) = paddle.is_tensor(obj)": "Whether this is a tensor.",
    },
    "base": {
        "as_single(value) = ntuple(value, 1)": "A number as a tuple of one; a sequence as a tuple.",
        "as_pair(value) = ntuple(value, 2)": "A number as a tuple of two; a sequence as a tuple.",
        "as_triple(value) = ntuple(value, 3)": "A number as a tuple of three; a sequence as a tuple.",
    },
    "creation": {
        "initial_seed() = default_generator.initial_seed()": "The last seed that `manual_seed` was given.",
    },
    "elementwise": {
        "@sigmoid(input) = F.sigmoid(as_float(input))": "`1 / (1 + exp(-x))`. Integers become floats first.",
        "@exp2(input) = 2.0 ** as_float(input)": "Two to the power of each element. Integers become floats first.",
        "@erfc(input) = 1 - erf(input)": "One less the error function. Integers become floats first.",
        "@frac(input) = as_float(input) - trunc(as_float(input))": "What follows the decimal point, with its sign.",
        "@neg(input) = widened(operator.neg, input)": "Change the sign of each element. The dtype stays.",
        "@fmod(input, other) = _binary(lambda a, b: a.sign() * (a.abs() % b.abs()), input, other)": MIXING,
        "@bitwise_not(input) = paddle.bitwise_not(input)": "Flip every bit; for booleans that is `not`.",
        "@logical_not(input) = paddle.logical_not(cast(input, 'bool'))": "True where an element is zero.",
        "@ldexp(input, other) = mul(input, pow(2.0, other))": "`input * 2 ** other`.",
        "@isposinf(input) = eq(input, math.inf)": "Whether each element is +inf. Integers never are.",
        "@isneginf(input) = eq(input, -math.inf)": "Whether each element is -inf. Integers never are.",
        "@clamp_min(input, min) = clamp(input, min=min)": "Raise each element to at least `min`.",
        "@clamp_max(input, max) = clamp(input, max=max)": "Lower each element to at most `max`.",
    },
    "indexing": {
        "@argwhere(input) = nonzero(input)": "The positions of the elements that are not zero, a row for each.",
    },
    "initializers": {
        "calculate_gain(nonlinearity, param=None) = paddle.nn.initializer.calculate_gain(nonlinearity, "
        "param and float(param))": "The factor that makes up for what an activation takes from the variance.",
        "constant_(tensor, val) = _filled(fill_, tensor, val)": "Fill with one value.",
        "ones_(tensor) = constant_(tensor, 1)": "Fill with ones.",
        "zeros_(tensor) = constant_(tensor, 0)": "Fill with zeros.",
    },
    "linalg": {
        "@vecdot(x, y, *, dim=-1) = (paddle.conj(x) * y).sum(dim)": "Sums of products along one axis.",
    },
    "methods": {
        "@type_as(input, other) = to(input, other)": "Cast and move to match another tensor.",
        "@zero_(input) = fill_(input, 0)": "Set every element to zero.",
        "@resize_as(input, tensor) = input.reshape(sizes_of(tensor))": "The old name of `reshape_as`.",
        "@unsqueeze_(input, dim) = input.unsqueeze_(dim)": "Add an axis of size 1 to the tensor itself.",
    },
    "products": {
        "@mm(input, mat2) = matmul(input, mat2)": "The product of two matrices, or of two batches of them.",
        "@mv(input, vec) = matmul(input, vec)": "A matrix times a vector.",
        "@dot(input, tensor) = matmul(input, tensor)": "The sum of the products of two vectors' elements.",
        "@trace(input) = sum(paddle.diagonal(input))": "The sum of a matrix's diagonal.",
    },
    "reductions": {
        "@count_nonzero(input, dim=None) = sum(cast(input, 'bool'), dim)": "How many elements are not zero.",
        "@dist(input, other, p=2) = norm(input - other, p)": "The norm of a difference.",
    },
    "shapes": {
        "@vstack(tensors) = paddle.vstack(promote(*tensors))": "Join along the first axis, with each vector as a row.",
        "@hstack(tensors) = paddle.hstack(promote(*tensors))": "Join along the second axis, or vectors end to end.",
        "@dstack(tensors) = paddle.dstack(promote(*tensors))": "Join along the third axis, which is added if missing.",
        "@vsplit(input, indices_or_sections) = tensor_split(input, indices_or_sections, 0)": "Cut between rows.",
        "@expand_as(input, other) = expand(input, sizes_of(other))": "Stretch to another tensor's shape, as a view.",
        "@reshape_as(input, other) = input.reshape(sizes_of(other))": "Take another tensor's shape.",
        "@unsqueeze(input, dim) = input.unsqueeze(int(dim))": "Add an axis of size 1.",
        "@fliplr(input) = flip(input, 1)": "Reverse the second axis.",
        "@flipud(input) = flip(input, 0)": "Reverse the first axis.",
        "@tril(input, diagonal=0) = widened(paddle.tril, input, int(diagonal))": "Zero all that lies above a diagonal.",
        "@triu(input, diagonal=0) = widened(paddle.triu, input, int(diagonal))": "Zero all that lies below a diagonal.",
    },
}
