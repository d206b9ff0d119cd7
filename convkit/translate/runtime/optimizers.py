"""Optimizers with torch's formulas, parameter groups and state.

Paddle's ignore a group's `lr`, take their schedule when they are built, and differ in defaults.
`families` writes the class of each around its function here.
"""

import collections
import copy
import math
from typing import Any

import paddle

from convkit.translate.runtime.aliasing import write

SERVES = ("torch.optim",)


class Optimizer:
    """The base of the optimizers.

    `param_groups` is read at every step, so a scheduler or a line of yours can change it at any time.
    """

    param_groups: list[dict[str, Any]]
    state: dict[Any, dict[str, Any]]
    _direction: Any

    def __init__(self, params: Any, defaults: Any) -> None:
        self.defaults, self.param_groups, self.state = defaults, [], collections.defaultdict(dict)
        groups = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Any) -> None:
        given = param_group["params"]
        given = [given] if paddle.is_tensor(given) else given
        param_group["params"] = [each[1] if isinstance(each, tuple) else each for each in given]
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _all(self) -> Any:
        return [each for group in self.param_groups for each in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for each in self._all():
            if each.grad is not None:
                each.clear_gradient(not set_to_none)

    def state_dict(self) -> Any:
        numbers = {each: number for number, each in enumerate(self._all())}
        groups = [{**group, "params": [numbers[each] for each in group["params"]]} for group in self.param_groups]
        return {"state": {numbers[each]: state for each, state in self.state.items()}, "param_groups": groups}

    def load_state_dict(self, state_dict: Any) -> None:
        saved, held = copy.deepcopy(state_dict), self._all()
        if [len(g["params"]) for g in saved["param_groups"]] != [len(g["params"]) for g in self.param_groups]:
            raise ValueError("the saved parameter groups do not match this optimizer's")
        for group, values in zip(self.param_groups, saved["param_groups"], strict=True):
            group.update(values, params=group["params"])
        self.state = collections.defaultdict(dict, {held[number]: state for number, state in saved["state"].items()})

    def step(self, closure: Any = None) -> Any:
        with paddle.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for each in group["params"]:
                if each.grad is not None:
                    value, gradient = each.detach(), each.grad.detach()
                    gradient = -gradient if group.get("maximize") else gradient
                    if group.get("decoupled_weight_decay"):
                        value = value * (1 - float(group["lr"]) * group["weight_decay"])
                    elif group["weight_decay"]:
                        gradient = gradient + group["weight_decay"] * value
                    write(
                        each.detach(), value - float(group["lr"]) * self._direction(gradient, self.state[each], group)
                    )
        return loss


def _average(state: Any, name: Any, value: Any, decay: Any) -> Any:
    """Update a running average that starts at zero."""
    state[name] = decay * state.get(name, 0.0) + (1 - decay) * value
    return state[name]


def _count_step(state: Any) -> Any:
    state["step"] = int(state.get("step", 0)) + 1
    return state["step"]


def _sgd(gradient: Any, state: Any, group: Any) -> Any:
    """Step against the gradient. With momentum, dampening and Nesterov's variant; Paddle's `SGD` has none of them."""
    if not group["momentum"]:
        return gradient
    old = state.get("momentum_buffer")
    velocity = gradient.clone() if old is None else group["momentum"] * old + (1 - group["dampening"]) * gradient
    state["momentum_buffer"] = velocity
    return gradient + group["momentum"] * velocity if group["nesterov"] else velocity


def _adam(gradient: Any, state: Any, group: Any) -> Any:
    """Step by the mean of recent gradients over the root of their mean square.

    Each group may have its own rate and betas, and `weight_decay` is added to the gradient.
    """
    step, (beta1, beta2) = _count_step(state), group["betas"]
    first = _average(state, "exp_avg", gradient, beta1)
    second = _average(state, "exp_avg_sq", gradient * gradient, beta2)
    if group["amsgrad"]:
        second = state["max_exp_avg_sq"] = paddle.maximum(state.get("max_exp_avg_sq", second), second)
    return first / (1 - beta1**step) / (paddle.sqrt(second) / math.sqrt(1 - beta2**step) + group["eps"])


def _adamax(gradient: Any, state: Any, group: Any) -> Any:
    """Adam with the largest recent gradient in place of the second moment."""
    beta1, beta2 = group["betas"]
    size = paddle.abs(gradient) + group["eps"]
    state["exp_inf"] = paddle.maximum(beta2 * state.get("exp_inf", size), size)
    return _average(state, "exp_avg", gradient, beta1) / (1 - beta1 ** _count_step(state)) / state["exp_inf"]


def _radam(gradient: Any, state: Any, group: Any) -> Any:
    """Adam that leaves out the second moment for the first steps, while its estimate is too noisy."""
    step, (beta1, beta2) = _count_step(state), group["betas"]
    first = _average(state, "exp_avg", gradient, beta1) / (1 - beta1**step)
    second, limit = _average(state, "exp_avg_sq", gradient * gradient, beta2), 2 / (1 - beta2) - 1
    span = limit - 2 * step * beta2**step / (1 - beta2**step)
    if span <= 5:
        return first
    trust = (span - 4) * (span - 2) * limit / ((limit - 4) * (limit - 2) * span)
    return first * math.sqrt(trust * (1 - beta2**step)) / (paddle.sqrt(second) + group["eps"])


def _nadam(gradient: Any, state: Any, group: Any) -> Any:
    """Adam with Nesterov's momentum, which grows with the steps."""
    step, (beta1, beta2) = _count_step(state), group["betas"]
    now, then = (beta1 * (1 - 0.5 * 0.96 ** (n * group["momentum_decay"])) for n in (step, step + 1))
    product = state["mu_product"] = float(state.get("mu_product", 1)) * now
    first = _average(state, "exp_avg", gradient, beta1)
    second = _average(state, "exp_avg_sq", gradient * gradient, beta2) / (1 - beta2**step)
    ahead = gradient * (1 - now) / (1 - product) + first * then / (1 - product * then)
    return ahead / (paddle.sqrt(second) + group["eps"])


def _rmsprop(gradient: Any, state: Any, group: Any) -> Any:
    """Step by the gradient over the root of its recent mean square.

    `eps` is added outside the root and `alpha` is 0.99; in Paddle it is inside, and 0.95.
    """
    spread = _average(state, "square_avg", gradient * gradient, group["alpha"])
    if group["centered"]:
        spread = spread - _average(state, "grad_avg", gradient, group["alpha"]) ** 2
    direction = gradient / (paddle.sqrt(spread) + group["eps"])
    if group["momentum"]:
        direction = state["momentum_buffer"] = group["momentum"] * state.get("momentum_buffer", 0.0) + direction
    return direction


def _adagrad(gradient: Any, state: Any, group: Any) -> Any:
    """Each weight's steps shrink with the root of its sum of squared gradients."""
    state["sum"] = state.get("sum", group["initial_accumulator_value"]) + gradient * gradient
    slowdown = 1 + (_count_step(state) - 1) * group["lr_decay"]
    return gradient / (paddle.sqrt(state["sum"]) + group["eps"]) / slowdown


def _adadelta(gradient: Any, state: Any, group: Any) -> Any:
    """Each step is scaled by the ratio of recent steps to recent gradients."""
    spread = _average(state, "square_avg", gradient * gradient, group["rho"])
    direction = paddle.sqrt((state.get("acc_delta", 0.0) + group["eps"]) / (spread + group["eps"])) * gradient
    _average(state, "acc_delta", direction * direction, group["rho"])
    return direction
