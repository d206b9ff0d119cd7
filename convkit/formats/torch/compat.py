"""Every private name of torch that convkit uses, so that a new torch means changes to this file alone."""

from __future__ import annotations

import inspect
import math
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

import torch
from torch import _numpy as numpy_on_tensors
from torch import nn
from torch._C import DisableTorchFunction, DispatchKey
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._export import utils as export_utils
from torch._export.passes import lift_constants_pass
from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE as SERIALIZED_DTYPES
from torch._functorch import apis as functorch_apis
from torch._functorch import config as functorch_config
from torch._functorch import vmap as functorch_vmap
from torch._guards import detect_fake_mode
from torch._higher_order_ops.map import map as map_slices
from torch._higher_order_ops.scan import scan
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch.export import ExportedProgram, exported_program
from torch.export import _trace as export_trace
from torch.export.dynamic_shapes import _DerivedDim as DerivedDim
from torch.export.dynamic_shapes import _DimHint as DimHint
from torch.export.dynamic_shapes import _DimHintType as DimHintType
from torch.fx import GraphModule, _symbolic_trace
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.modules import module as module_hooks
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges

__all__ = [
    "SERIALIZED_DTYPES",
    "DerivedDim",
    "DimHint",
    "DimHintType",
    "DisableTorchFunction",
    "FakeTensorMode",
    "FloorDiv",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "decomposition_table",
    "detect_fake_mode",
    "enable_python_dispatcher",
    "is_contiguous_or_false",
    "is_fake",
    "map_slices",
    "numpy_on_tensors",
    "pytree",
    "scan",
]

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def schema(op: Any) -> Any:
    """An overload's arguments and results, with what it writes and aliases."""
    return op._schema


def named_arguments(op: OpOverload, args: Iterable[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    arguments = op._schema.arguments
    defaults = {each.name: each.default_value for each in arguments if each.has_default_value()}
    return defaults | dict(zip((each.name for each in arguments), args, strict=False)) | dict(kwargs)


def function(name: str) -> Any:
    """One of the functions that torch's own layers call, such as `_pack_padded_sequence`."""
    return getattr(torch._C._VariableFunctions, name, None) or getattr(torch._C._nn, name)


def short_name(op: Any) -> str:
    """`add` for `aten.add.Tensor`; empty for what is no overload."""
    return op._opname if isinstance(op, OpOverload) else ""


def is_composite(op: OpOverload) -> bool:
    """Whether torch defines the op in other ops."""
    return bool(op._can_decompose())


def first_expression(size: Any) -> Any:
    """A symbolic number as it was made, before torch put in what it has learnt since."""
    return size.node._expr


def watch_guards(size: Any, note: Callable[[Any], None]) -> None:
    """From now on, `note` gets each condition that torch takes for granted in the trace that `size` is from."""

    class Watched(list[Any]):
        def append(self, guard: Any) -> None:
            super().append(guard)
            note(guard.expr)

    size.node.shape_env.guards = Watched(size.node.shape_env.guards)


def without_learning(size: Any, is_known: Callable[[Any], bool]) -> None:
    """From now on, torch replaces no symbol on account of a condition that `is_known`. It would do so in all nodes."""
    shapes = size.node.shape_env
    learn = shapes._maybe_guard_rel
    shapes._maybe_guard_rel = lambda condition: None if is_known(condition) else learn(condition)


def is_guard_code(frame: FrameType) -> bool:
    """Whether torch's compiler, which `torch.cond` uses, is testing its own guards in this frame."""
    return frame.f_code.co_filename == "<string>" and "L" in frame.f_locals


@contextmanager
def lean_export() -> Iterator[None]:
    """An export without what a file has no use for: stack traces, strides, guards as code, and assertions.

    The last would also make two paths compute one condition differently, since torch shares their terms.
    """
    own = export_trace.apply_runtime_assertion_pass

    def without(module: GraphModule, signature: Any) -> Any:
        shapes = export_utils._get_shape_env_from_gm(module)
        with _replaced(shapes, "deferred_runtime_asserts", {}) if shapes else nullcontext():
            return own(module, signature)

    unused = lift_constants_pass._unused_constant  # it fails on a constant that nothing reads
    with (
        in_this_thread(lift_constants_pass, "_unused_constant", lambda node: unused(node) if node.users else [node]),
        in_this_thread(export_trace, "apply_runtime_assertion_pass", without),
        in_this_thread(export_trace, "produce_guards_and_solve_constraints", lambda *_, **__: None),
        in_this_thread(exported_program, "_convert_guards_to_code", lambda _: []),
        in_this_thread(proxy_tensor, "_extract_tensor_metadata", lambda *_, **__: None),
        _replaced(torch.fx.config, "do_not_emit_stack_traces", True),
        _remembered_arithmetic(),
        _remembered_constancy(),
        wrapped_kernels([torch.ops.aten.matmul.default], _product),
    ):
        yield


def sharing_symbols(names: Mapping[tuple[int, int], str]) -> AbstractContextManager[None]:
    """In here, axes of one name and size start as one symbol. `names` goes by the numbers of the input and the axis."""
    native = symbolic_shapes.ShapeEnv.create_symbol
    made: dict[Any, Any] = {}

    def create(shapes: Any, size: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        place = re.fullmatch(r"L\['flat'\]\[(\d+)\]\.size\(\)\[(\d+)\]", source.name)
        if not (place and (name := names.get((int(place[1]), int(place[2]))))):
            return native(shapes, size, source, *args, **kwargs)
        if (key := (shapes, name, size)) not in made:
            made[key] = native(shapes, size, source, *args, **kwargs)
        return made[key]

    return in_this_thread(symbolic_shapes.ShapeEnv, "create_symbol", create)


def _product(decomposed: Callable[..., Any], x: Any, weight: Any, **options: Any) -> Any:
    """torch finds the shape of a linear layer's result through six other ops."""
    is_traced = proxy_tensor.get_proxy_mode() or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
    if is_traced or options or type(x) is not FakeTensor or x.real_tensor is not None or x.ndim < 3 or weight.ndim != 2:
        return decomposed(x, weight, **options)
    inner = x.shape[-1], weight.shape[0]
    if {*map(type, inner)} != {int} or inner[0] != inner[1] or x.dtype != weight.dtype:
        return decomposed(x, weight)
    return x.new_empty((*x.shape[:-1], weight.shape[1]))


@contextmanager
def _remembered_constancy() -> Iterator[None]:
    """torch walks a size's whole expression at each reading, to see whether it is a constant."""
    expression: Any = SymNode.expr
    is_number = cache(lambda each: each.is_number)

    def current(node: Any) -> Any:
        is_as_made = node.shape_env is not None and not node.shape_env._replacements_version_counter
        return node._expr if is_as_made else expression.fget(node)

    def as_int(node: Any) -> int | None:
        return int(node.expr) if is_number(node.expr) else None

    with _replaced(SymNode, "expr", property(current)), _replaced(SymNode, "maybe_as_int", as_int):
        yield


@contextmanager
def _remembered_arithmetic() -> Iterator[None]:
    """Each new tensor has its strides and its storage worked out in sympy, and most are like an earlier one."""
    known: dict[Any, dict[str, Any]] = {}

    def remembering(name: str) -> AbstractContextManager[None]:
        native = getattr(SymNode, name)

        def method(one: Any, other: Any) -> Any:
            if {type(one.hint), type(other.hint)} - {int, bool} or proxy_tensor.get_proxy_mode():
                return native(one, other)
            shapes = one.shape_env
            key = (name, shapes, shapes._replacements_version_counter, one._expr, other._expr, one.hint, other.hint)
            if key not in known:
                known[key] = dict(vars(native(one, other)))
            result = object.__new__(SymNode)  # torch tracks a size by its identity
            vars(result).update(known[key])
            return result

        return in_this_thread(SymNode, name, method)

    with ExitStack() as stack:
        for name in ("add", "sub", "mul", "sym_max", "eq", "ne", "lt", "le", "gt", "ge", "sym_and", "sym_or"):
            stack.enter_context(remembering(name))
        yield


def simplifying_sizes(simplified: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """In here, each sum, difference or minimum of sizes is known by what `simplified` makes of its expression."""

    def wrapped(name: str) -> AbstractContextManager[None]:
        native = getattr(SymNode, name)

        def method(node: Any, other: Any) -> Any:
            result = native(node, other)
            if result.pytype is int and (expression := simplified(result._expr)) is not result._expr:
                result._expr, result._optimized_summation = expression, False
            return result

        return in_this_thread(SymNode, name, method)

    stack = ExitStack()
    for name in ("add", "sub", "sym_min"):
        stack.enter_context(wrapped(name))
    return stack  # type: ignore[return-value]


def promise(condition: Any) -> None:
    """Tell torch that a condition on sizes holds."""
    torch._check(condition)


def tell_bound(flag: Any, answer: bool) -> None:
    """Let torch rely on an answer about data. An equality is kept back, since torch would fold the flag away."""
    told = flag if answer else torch.sym_not(flag)
    if not told.node.expr.is_Equality:
        promise(told)


def known_truth(flag: Any) -> bool | None:
    """What torch can prove of a symbolic condition."""
    if isinstance(flag, bool):
        return flag
    return True if statically_known_true(flag) else False if statically_known_true(torch.sym_not(flag)) else None


def computed(expression: Any, sizes: dict[Any, Any]) -> Any:
    """An expression in the symbols of `sizes`, computed from them so that the trace records it."""
    return sympy_interp(PythonReferenceAnalysis, sizes, expression)


def depends_on_data(size: Any) -> bool:
    """Whether the sizes of the inputs do not tell a size."""
    return bool(symbolic_shapes.free_unbacked_symbols(size))


def age(symbol: Any) -> int:
    """Of two symbols that stand for data, the one that was made later has the larger."""
    return int(symbol.name.lstrip("zuf"))


def bounds(number: Any, symbol: Any) -> tuple[Any, Any]:
    """What torch knows of a symbol in the trace that `number` is from."""
    known = number.node.shape_env.var_to_range[symbol]
    return known.lower, known.upper


@dataclass(frozen=True)
class Ranges:
    """The bounds on all symbols before a loop, and the age of its index."""

    bounds: dict[Any, Any]
    age: int


def known_ranges(index: Any) -> Ranges:
    """`index` is the number of a loop's round."""
    shapes = index.node.shape_env
    return Ranges(dict(shapes.var_to_range), age(index.node.expr))


def restore_ranges(index: Any, known: Ranges) -> None:
    """What a round implies, such as a length of 1 or more, need not hold after a loop that had none."""
    shapes = index.node.shape_env
    shapes.var_to_range.update({s: each for s, each in known.bounds.items() if s not in shapes.replacements})
    shapes._maybe_evaluate_static.cache_clear()


def own_state(module: nn.Module) -> dict[str, Any]:
    """A module's own attributes, buffers and children."""
    return {k: v for k, v in vars(module).items() if k not in _OF_EVERY_MODULE} | module._buffers | module._modules


def set_own_state(module: nn.Module, name: str, value: Any) -> None:
    """Assign an attribute or a buffer, with no hook."""
    (module._buffers if name in module._buffers else vars(module))[name] = value


def plain_keys(tree: Any, keys: Iterable[Any]) -> Iterator[Any]:
    """A path of pytree's, as positions and keys."""
    for key in keys:
        plain = tree._fields.index(key.name) if isinstance(key, pytree.GetAttrKey) else getattr(key, "idx", None)
        yield key.key if plain is None else plain
        tree = key.get(tree)


def lacks_data(tensor: Any) -> bool:
    """Whether a tensor in a trace has no elements that Python could read."""
    return bool(is_fake(tensor) and getattr(tensor, "constant", None) is None)


def follows_from_weights(tensor: torch.Tensor, inputs: Iterable[torch.Tensor]) -> bool:
    """Whether a tensor in a trace is the same in every call: no input, random draw or loop has a part in it."""
    tracer = getattr(proxy_tensor.get_proxy_mode(), "tracer", None)
    slots = [tracer and proxy_tensor.get_proxy_slot(x, tracer, None) for x in (tensor, *inputs)]
    if not all(slots):
        return False
    first, *given = (slot.proxy.node for slot in slots)  # type: ignore[union-attr]
    found = {first: None}
    for node in (waiting := [first]):
        tags = getattr(node.target, "tags", ())
        if node in given or torch.Tag.nondeterministic_seeded in tags or "loop" in str(node.target):
            return False
        waiting += [each for each in node.all_input_nodes if each not in found]
        found |= dict.fromkeys(node.all_input_nodes)
    return not any(_writes_to(node, found) for node in first.graph.nodes)


def _writes_to(node: Any, others: Any) -> bool:
    is_write = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return is_write and node not in others and any(each in others for each in _viewed_by(node.all_input_nodes[0]))


def _viewed_by(node: Any) -> Iterator[Any]:
    yield node
    if getattr(node.target, "is_view", False):
        yield from _viewed_by(node.all_input_nodes[0])


def storage(tensor: torch.Tensor) -> int:
    """A number that the views of one tensor share."""
    return int(tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor))


def address(tensor: torch.Tensor) -> int:
    """A number that two tensors in a trace share if they start at one place in memory."""
    return int(storage(tensor) + tensor.storage_offset())


def with_real_values(wanted: bool) -> Any:
    """In here, a trace computes the example's values too."""
    return functorch_config.patch(fake_tensor_propagate_real_tensors=wanted)


def real_array(traced: Any) -> Any:
    """The example's elements of a tensor, under `with_real_values`."""
    with DisableTorchFunction(), _disable_current_modes():
        return traced.real_tensor.detach().numpy().copy()


def real_value(traced: Any) -> Any:
    """The example's value of a one-element tensor or of a symbolic number, under `with_real_values`."""
    if isinstance(traced, torch.Tensor):
        with DisableTorchFunction(), _disable_current_modes():
            return traced.real_tensor.item()  # type: ignore[attr-defined]
    node = traced.node
    known = node.shape_env.real_tensor_prop_unbacked_vals | node.shape_env.backed_var_to_val
    return node.pytype(node.expr.xreplace(known))


@contextmanager
def any_sizes() -> Iterator[None]:
    """In here, torch does not assume that a dynamic size is 2 or more."""
    thread, make = threading.get_ident(), symbolic_shapes.make_symbol

    def make_symbol(*args: Any, **facts: Any) -> Any:
        if threading.get_ident() == thread and facts.get("positive") and facts.get("integer"):
            facts = {"nonnegative": True, "integer": True}
        return make(*args, **facts)

    oblivious = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with oblivious, _replaced(symbolic_shapes, "make_symbol", make_symbol):
        yield


@contextmanager
def without_new_guards(shape_env: Any) -> Iterator[None]:
    """Raises where torch would bake a size of the example in. It may assume that the inputs' sizes are 2 or more."""

    def check(condition: Any, answer: Any) -> None:
        larger = {
            symbol: ValueRanges(2, int_oo) for symbol in condition.free_symbols & shape_env.backed_var_to_val.keys()
        }
        ranges = shape_env.var_to_range | {s: shape_env.var_to_range[s] & wider for s, wider in larger.items()}
        if shape_env._maybe_evaluate_static(condition, var_to_range=tuple(ranges.items())) != answer:
            raise RuntimeError(f"it needs a guard on {condition}")

    with shape_env.suppress_guards(), _replaced(shape_env, "_check_frozen", check):
        yield


def as_if_large() -> AbstractContextManager[None]:
    """In here, a question about a size that depends on data is answered for a large one, and nothing is noted."""
    native = SymNode.guard_bool

    def guard(node: Any, *place: Any) -> bool:
        if not (unknown := symbolic_shapes.free_unbacked_symbols(node.expr)):
            return native(node, *place)
        return bool(node.expr.xreplace(node.shape_env.backed_var_to_val | dict.fromkeys(unknown, 64)))

    return in_this_thread(SymNode, "guard_bool", guard)


@contextmanager
def intercepted_numbers(truth: Callable[..., bool], number: Callable[..., Any]) -> Iterator[None]:
    """Where this thread makes a plain value of a symbolic one, these get it, with a function for torch's own answer."""
    thread = threading.get_ident()

    def intercepted(name: str, answer: Callable[..., Any]) -> Any:
        native = getattr(SymNode, name)

        def method(node: Any, *args: Any) -> Any:
            if threading.get_ident() != thread:
                return native(node, *args)
            kinds = {bool: torch.SymBool, int: torch.SymInt, float: torch.SymFloat}
            value = kinds[node.pytype](node)
            asked = value != 0 if answer is truth and node.pytype is not bool else value
            return answer(asked, lambda: native(node, *args))

        return _replaced(SymNode, name, method)

    with intercepted("bool_", truth), intercepted("guard_int", number), intercepted("guard_float", number):
        yield


@contextmanager
def passing_for_numbers(is_asker: Callable[[str], bool]) -> Iterator[None]:
    """In here, `isinstance(size, int)` is true for code in the files that `is_asker` picks, as it is in a real run."""
    plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

    def attribute(number: Any, name: str) -> Any:
        if name == "__class__":
            frame = sys._getframe(1)
            frame = frame.f_back if frame.f_back and frame.f_code.co_name == "__instancecheck__" else frame
            if is_asker(frame.f_code.co_filename):
                return plain[type(number)]
        return object.__getattribute__(number, name)

    with ExitStack() as stack:
        for kind in plain:
            stack.callback(delattr, kind, "__getattribute__")
            kind.__getattribute__ = attribute  # type: ignore[method-assign]
        yield


@contextmanager
def comparing_floats(through_tensor: Callable[[str, Any, Any], Any]) -> Iterator[None]:
    """torch takes a symbolic float for finite. So `through_tensor` compares one with infinity, NaN or itself."""

    def wrapped(name: str) -> AbstractContextManager[None]:
        native = getattr(torch.SymFloat, name)

        def method(number: Any, other: Any) -> Any:
            is_special = other is number or (type(other) is float and not math.isfinite(other))
            return through_tensor(name, number, other) if is_special else native(number, other)

        return in_this_thread(torch.SymFloat, name, method)

    with ExitStack() as stack:
        for name in ("eq", "ne", "lt", "le", "gt", "ge"):
            stack.enter_context(wrapped(f"__{name}__"))
        yield


def only_passes_a_question_on(frame: FrameType) -> bool:
    """Whether a frame is on the way from `bool(size)` or `int(size)` to the answer."""
    module = frame.f_globals.get("__name__")
    return module in (__name__, "torch", SymNode.__module__, "torch._subclasses.functional_tensor") or is_min_or_max(
        frame
    )


def calls_a_module(frame: FrameType) -> bool:
    """Whether a frame is that of `nn.Module.__call__`."""
    return frame.f_code is nn.Module._call_impl.__code__


def is_min_or_max(frame: FrameType) -> bool:
    """Whether a frame is of what torch puts in the place of Python's `min` and `max` while it traces."""
    return frame.f_code.co_name == "_tensor_min_max"


def version(tensor: torch.Tensor) -> int:
    """Grows with each write."""
    return tensor._version


def forget_item(tensor: Any) -> None:
    """torch keeps the symbol that `item()` gave."""
    if hasattr(tensor, "item_memo"):
        tensor.item_memo = None


def is_in_transform() -> bool:
    """Whether this runs under `vmap`, `torch.func.grad` or the like."""
    return torch._C._are_functorch_transforms_active()


def mapping_with(mapped: Callable[..., Any], any_axis: bool) -> AbstractContextManager[None]:
    """In here, a `vmap` over a dynamic axis, or `any_axis`, is `mapped(function, args, each leaf's axis, out_dims)`."""
    own = functorch_apis.vmap_impl

    def vmap(function: Any, in_dims: Any, out_dims: Any, randomness: str, chunk: Any, *args: Any, **kwargs: Any) -> Any:
        count, axes, _, _ = functorch_vmap._process_batched_inputs(in_dims, args, function)
        if isinstance(count, int) and not any_axis:
            return own(function, in_dims, out_dims, randomness, chunk, *args, **kwargs)
        return mapped(partial(function, **kwargs), args, axes, out_dims)

    return in_this_thread(functorch_apis, "vmap_impl", vmap)


def export_below_autograd(whole: Iterable[Any], module: nn.Module, *args: Any, **options: Any) -> ExportedProgram:
    """As `torch.export.export`, but of the ops that are left once gradients and batching are worked out.

    The ops in `whole` are not taken apart, and so have no gradient.
    """
    kept = dict.fromkeys(whole, export_utils._special_op_to_preserve_cia)
    with exported_program._override_composite_implicit_decomp(kept):
        return export_trace._export(module, *args, pre_dispatch=False, **options)


def is_recording() -> bool:
    """Whether an op that is called here becomes a node of a graph."""
    return proxy_tensor.get_proxy_mode() is not None


@contextmanager
def without_inference_mode() -> Iterator[None]:
    """In here, that mode is `no_grad`. Its tensors would not count their writes."""
    entered: list[bool] = []

    def enter(mode: Any) -> None:
        entered.append(torch.is_grad_enabled())
        if mode.mode and entered[-1]:
            torch.set_grad_enabled(False)

    def leave(*_: Any) -> None:
        if (was_enabled := entered.pop()) != torch.is_grad_enabled():
            torch.set_grad_enabled(was_enabled)

    mode = torch.inference_mode
    with in_this_thread(mode, "__enter__", enter), in_this_thread(mode, "__exit__", leave):
        yield


def answering_is_in_onnx_export(answer: Callable[[], bool]) -> AbstractContextManager[None]:
    """In here, this thread gets `answer()` from `torch.onnx.is_in_onnx_export`, however it has imported that."""
    from torch.onnx._internal.exporter import _flags

    here = _confined(lambda _: answer(), lambda _: False)
    return _replaced(_flags, "_is_onnx_exporting", type("Flag", (), {"__bool__": here})())


SCRIPT_CALL = "convkit::call"


def with_functions_inlined(graph: Any) -> Any:
    """A copy of a TorchScript graph that calls no function. A call of a module's method is a `SCRIPT_CALL`."""
    graph = graph.copy()
    for node in graph.findAllNodes("prim::CallMethod"):
        if node.inputsAt(0).node().kind() in ("prim::GetAttr", "prim::Param"):
            call = graph.create(SCRIPT_CALL, list(node.inputs())).s_("name", node.s("name"))
            call.copyMetadata(node)
            call.insertBefore(node).output().setType(node.output().type())
            node.replaceAllUsesWith(call)
            node.destroy()
    torch._C._jit_pass_inline(graph)
    return graph


def parsed_schema(text: str) -> Any:
    return torch._C.parse_schema(text)


def dispatched_op(schema: str) -> Any:
    """The op of a TorchScript node; None for one that only TorchScript's interpreter knows, such as `int + int`."""
    if "(no schema)" in schema:
        return None
    parsed = parsed_schema(schema)
    if not torch._C._dispatch_has_kernel(".".join(filter(None, (parsed.name, parsed.overload_name)))):
        return None
    namespace, _, name = parsed.name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), parsed.overload_name or "default")


def script_has(module: Any, name: str) -> bool:
    """Whether TorchScript code knows an attribute or a method of this name."""
    return bool(module._c.hasattr(name) or module._c._has_method(name))


def script_signature(script: Any) -> inspect.Signature:
    """What a TorchScript function or method takes. A trace's arguments have names such as `input.1`."""
    arguments = script.schema.arguments[isinstance(script, torch.ScriptMethod) :]
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    names = [each.name if each.name.isidentifier() else f"input_{index}" for index, each in enumerate(arguments)]
    defaults = [each.default_value if each.has_default_value() else empty for each in arguments]
    return inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in zip(names, defaults, strict=True)])


def drop_guard_code(program: ExportedProgram) -> None:
    """Remove the Python source that a loaded program holds, which torch would compile. `guard_code` still gives it."""
    program.graph_module.meta["convkit_guards"], program._guards_code = program._guards_code, []


def guard_code(program: ExportedProgram) -> list[str]:
    """The conditions on the inputs that torch noted while exporting, as Python source."""
    return [*program._guards_code, *program.graph_module.meta.get("convkit_guards", ())]


def compiled_original(module: nn.Module) -> nn.Module | None:
    """The module inside `torch.compile`'s wrapper."""
    return module._modules.get("_orig_mod")


def uncompile(module: nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def uncompiled(function: Any) -> Any:
    """The function inside `torch.compile`'s; else `function`."""
    inner = vars(function).get("_torchdynamo_orig_callable") if inspect.isfunction(function) else None
    return inner if inner and vars(function).get("_torchdynamo_wrapper_id") == id(function) else function


def has_call_hooks(module: nn.Module) -> bool:
    """Whether a hook runs when the module is called."""
    return bool(module._forward_hooks or module._forward_pre_hooks or global_hooks())


def pre_hooks(module: nn.Module) -> list[Any]:
    """The module's own hooks that run before it."""
    return list(module._forward_pre_hooks.values())


def global_hooks() -> list[Callable[..., Any]]:
    """The hooks that run when any module is called."""
    return [*module_hooks._global_forward_pre_hooks.values(), *module_hooks._global_forward_hooks.values()]


def trace_symbolically(function: Callable[..., Any], *fakes: Any, pre_dispatch: bool = False) -> GraphModule:
    """The ops that `function` calls on fake tensors."""
    return make_fx(function, tracing_mode="symbolic", pre_dispatch=pre_dispatch, _allow_non_fake_inputs=True)(*fakes)


@contextmanager
def wrapped_kernels(ops: Iterable[Any], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Where torch would run one of these ops in Python, it calls `wrapper(its own kernel, *arguments)`."""
    with ExitStack() as stack:
        for op in ops:
            stack.callback(op._dispatch_cache.clear)
            keys = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)
            places: list[tuple[Any, Any]] = [(decomposition_table, op), *((op.py_kernels, key) for key in keys)]
            for table, key in places:
                if key in table:
                    stack.callback(table.__setitem__, key, table[key])
                    table[key] = partial(wrapper, table[key])
            op._dispatch_cache.clear()
        yield


@contextmanager
def tracer_in_this_thread() -> Iterator[None]:
    """torch's tracer replaces methods of `nn.Module` for the whole process. Other threads get the true ones."""
    patcher, hooks = _symbolic_trace._Patcher, module_hooks
    patch_method, add_hook = patcher.patch_method, hooks.register_module_buffer_registration_hook

    def patch(self: Any, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True) -> None:
        patch_method(self, cls, name, _confined(new_fn, getattr(cls, name)), deduplicate)

    def add(hook: Callable[..., Any]) -> Any:
        return add_hook(_confined(hook, lambda *_: None))

    with (
        in_this_thread(patcher, "patch_method", patch),
        in_this_thread(hooks, "register_module_buffer_registration_hook", add),
    ):
        yield


def in_this_thread(owner: Any, name: str, replacement: Callable[..., Any]) -> AbstractContextManager[None]:
    """A function or method is replaced, but for other threads."""
    return _replaced(owner, name, _confined(replacement, getattr(owner, name)))


def _confined(here: Callable[..., Any], elsewhere: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    @wraps(here)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (here if threading.get_ident() == thread else elsewhere)(*args, **kwargs)

    return either


@contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)
