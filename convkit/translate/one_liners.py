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
        "scalar_tensor(s, **options) = full((), float(s), **options)": (
            "A tensor with no axes. It is a float unless told otherwise, whatever the number is."
        ),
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
    "functional": {
        "softmin(input, dim=None, _stacklevel=3, dtype=None) = softmax(-input, dim, dtype=dtype)": (
            "The softmax of minus the input. With no axis, torch picks 0 or 1 by rank."
        ),
        "pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False) = norm(x1 - x2 + eps, p, -1, keepdim)": (
            "The norm of `x1 - x2 + eps` along the last axis."
        ),
    },
    "indexing": {
        "@argwhere(input) = nonzero(input)": "The positions of the elements that are not zero, a row for each.",
        "@take(input, index) = reading(input.flatten())[index]": "Pick from the flattened tensor.",
        "@scatter_add(input, dim, index, src) = _scattered(input, dim, index, src, 'add')": (
            "Add one element for each of `index`. Those for one place add up."
        ),
        "@index_copy(input, dim, index, source) = scatter(input, dim, _slices(index, dim, sizes_of(input)), source)": (
            "Overwrite whole slices along one axis."
        ),
    },
    "initializers": {
        "calculate_gain(nonlinearity, param=None) = paddle.nn.initializer.calculate_gain(nonlinearity, "
        "param and float(param))": "The factor that makes up for what an activation takes from the variance.",
        "constant_(tensor, val) = _filled(fill_, tensor, val)": "Fill with one value.",
        "ones_(tensor) = constant_(tensor, 1)": "Fill with ones.",
        "zeros_(tensor) = constant_(tensor, 0)": "Fill with zeros.",
        "eye_(tensor) = _filled(write, tensor, paddle.eye(*tensor.shape))": (
            "Fill a matrix with ones on its diagonal, and zeros elsewhere."
        ),
    },
    "linalg": {
        "@vecdot(x, y, *, dim=-1) = (paddle.conj(x) * y).sum(dim)": "Sums of products along one axis.",
        "@linalg_cross(input, other, *, dim=-1) = cross(input, other, dim)": (
            "The cross product, by default along the last axis."
        ),
        "pinverse(input, rcond=1e-15) = pinv(input, rcond)": (
            "The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."
        ),
        "@eigvalsh(input, UPLO='L') = eigh(input, UPLO).eigenvalues": (
            "The eigenvalues of a symmetric matrix, ascending."
        ),
        "@multi_dot(tensors) = functools.reduce(matmul, tensors)": (
            "The product of several matrices, from left to right."
        ),
    },
    "methods": {
        "@type_as(input, other) = to(input, other)": "Cast and move to match another tensor.",
        "@zero_(input) = fill_(input, 0)": "Set every element to zero.",
        "@resize_as(input, tensor) = input.reshape(sizes_of(tensor))": "The old name of `reshape_as`.",
        "@unsqueeze_(input, dim) = input.unsqueeze_(dim)": "Add an axis of size 1 to the tensor itself.",
        "@clone(input, *, memory_format=None) = input.clone()": (
            "A copy, through which the gradient flows. A memory format changes no value."
        ),
        "@new_tensor(input, data, **options) = tensor(data, **_like(input, options))": (
            "A copy of `data`, with this tensor's dtype and device."
        ),
        "@new_full(input, size, fill_value, **options) = full(size, fill_value, **_like(input, options))": (
            "One value throughout, with this tensor's dtype and device."
        ),
        "@bernoulli_(input, p=0.5, *, generator=None) = write(input, bernoulli(input, p, generator=generator))": (
            "Fill with 1 at probability `p`, and else with 0."
        ),
        "@resize_as_(input, tensor) = resize_(input, sizes_of(tensor))": (
            "Take another tensor's shape. The leading elements stay, and new ones are zero."
        ),
    },
    "packing": {
        "unpack_sequence(packed_sequences) = unpad_sequence(*pad_packed_sequence(packed_sequences))": (
            "The sequences that were packed, as a list."
        ),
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
        "@msort(input) = sort(input, 0).values": "The values, sorted along the first axis.",
    },
    "resizing": {
        "upsample_nearest(input, size=None, scale_factor=None) = interpolate(input, size, scale_factor)": (
            "`interpolate`, with the nearest cell."
        ),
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
        "block_diag(*tensors) = paddle.block_diag([atleast_2d(x) for x in promote(*tensors)])": (
            "One matrix with these along its diagonal."
        ),
        "@split_with_sizes(input, split_sizes, dim=0) = split(input, list(split_sizes), dim)": (
            "Pieces of these sizes, as views."
        ),
        "@hsplit(input, indices_or_sections) = tensor_split(input, indices_or_sections, int(input.ndim > 1))": (
            "Cut between columns."
        ),
        "@narrow_copy(input, dim, start, length) = narrow(input, dim, start, length).clone()": (
            "A copy of `length` slices along one axis, from `start`."
        ),
        "@select(input, dim, index) = along(input, dim, int(index))": (
            "A view of one slice along an axis, without that axis."
        ),
        "@view_as(input, other) = reshape_as(input, other)": (
            "Take another tensor's shape. Paddle's own method cannot be exported."
        ),
        "@rot90(input, k=1, dims=(0, 1)) = widened(paddle.rot90, input, k, list(dims))": (
            "Turn `k` times by a right angle, from the first of `dims` toward the second."
        ),
        "@tile(input, *sizes, dims=None) = widened(paddle.tile, input, shape_of(sizes, dims))": (
            "Repeat the whole tensor along each axis."
        ),
        "@diag(input, diagonal=0) = widened(paddle.diag, input, diagonal)": (
            "A vector's diagonal matrix, or a matrix's diagonal."
        ),
        "@diagonal(input, offset=0, dim1=0, dim2=1) = paddle.diagonal(input, offset, dim1, dim2)": (
            "A view of the diagonal of two axes, as a new last axis."
        ),
    },
}
