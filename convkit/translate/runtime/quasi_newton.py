"""An optimizer that calls the model several times in one step."""

from typing import Any

import paddle

from convkit.translate.runtime.base import refuse
from convkit.translate.runtime.modules import parameters_to_vector, vector_to_parameters
from convkit.translate.runtime.optimizers import Optimizer

SERVES = ("torch.optim",)


class LBFGS(Optimizer):
    """Steps that estimate the curvature from the last few. `step` takes a function that computes the loss."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1,
        max_iter: int = 20,
        max_eval: Any = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Any = None,
    ) -> None:
        refuse(line_search_fn=line_search_fn)
        limits = {"max_iter": max_iter, "max_eval": max_eval or max_iter * 5 // 4, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances})

    def _measure(self, closure: Any) -> Any:
        with paddle.enable_grad():
            loss = closure()
        parts = [paddle.zeros_like(each) if each.grad is None else each.grad for each in self._all()]
        return loss, parameters_to_vector(parts).detach()

    def _descent(self, gradient: Any, state: Any) -> Any:
        """The two-loop recursion, after adding the last step to the history."""
        pairs = state.setdefault("history", [])
        if "moved" in state and (state["moved"] * (change := gradient - state["gradient"])).sum() > 1e-10:
            pairs[:] = [*pairs, (state["moved"], change)][-self.param_groups[0]["history_size"] :]
        direction, shares = -gradient, []
        for moved, change in reversed(pairs):
            shares.append(moved.dot(direction) / moved.dot(change))
            direction = direction - shares[-1] * change
        for moved, change in pairs[-1:]:
            direction = direction * (moved.dot(change) / change.dot(change))
        for (moved, change), share in zip(pairs, reversed(shares), strict=True):
            direction = direction + moved * (share - change.dot(direction) / moved.dot(change))
        return direction

    def step(self, closure: Any = None) -> Any:
        group, state = self.param_groups[0], self.state[self._all()[0]]
        first, gradient = self._measure(closure)
        loss, small = first, group["tolerance_change"]
        for count in range(1, group["max_iter"] + 1):
            if gradient.abs().max() <= group["tolerance_grad"]:
                break
            length = group["lr"] * (1.0 if "moved" in state else min(1.0, 1 / float(gradient.abs().sum())))
            direction, before = self._descent(gradient, state), loss.item()
            state.update(moved=direction * length, gradient=gradient)
            if gradient.dot(direction) > -small:
                break
            vector_to_parameters(parameters_to_vector(self._all()).detach() + state["moved"], self._all())
            if count < group["max_iter"]:
                loss, gradient = self._measure(closure)
            if (
                count + 1 >= group["max_eval"]
                or state["moved"].abs().max() <= small
                or abs(loss.item() - before) < small
            ):
                break
        return first
