"""An optimizer that calls the model several times in one step."""

from typing import Any

import paddle

from convkit.translate.runtime.base import refuse
from convkit.translate.runtime.operators import op_number
from convkit.translate.runtime.optimizers import Optimizer

SERVES = ("torch.optim",)


class LBFGS(Optimizer):
    """Steps that estimate the curvature from the last few. `step` takes a function that computes the loss.

    Paddle's own takes each step, but it has no `param_groups` for a schedule to set, and cannot load its state.
    """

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
        refuse(line_search_fn=line_search_fn)  # Paddle's search does not stop at `max_eval`
        limits = {"max_iter": max_iter, "max_eval": max_eval or max_iter * 5 // 4, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances})

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        settings = {name: group[name] for name in self.defaults if name != "lr"}
        own = paddle.optimizer.LBFGS(float(group["lr"]), parameters=self._all(), **settings)
        own.state = _resumed(self.state[self._all()[0]])
        losses = []

        def measured() -> Any:  # Paddle's takes neither a number nor a loss with axes
            losses.append(closure())
            return paddle.to_tensor(op_number(losses[-1]), "float64")

        own.step(measured)
        return losses[0]


def _resumed(state: Any) -> Any:
    """The state under Paddle's names, also if it comes from a checkpoint of torch's or of convkit 0.1."""
    for theirs, ours in (("t", "alpha"), ("old_dirs", "old_yk"), ("old_stps", "old_sk")):
        if theirs in state:
            state[ours] = state.pop(theirs)
    if "moved" in state:
        pairs = state.pop("history")
        state.update(n_iter=1, d=state.pop("moved"), alpha=1.0, prev_flat_grad=state.pop("gradient"))
        state.update(old_sk=[s for s, _ in pairs], old_yk=[y for _, y in pairs], ro=[1 / s.dot(y) for s, y in pairs])
        state["H_diag"] = next((s.dot(y) / y.dot(y) for s, y in pairs[-1:]), paddle.ones([], state["d"].dtype))
    return state
