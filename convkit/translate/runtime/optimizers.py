"""Optimizers with torch's formulas, parameter groups and state.

Paddle's ignore a group's `lr`, take their schedule when they are built, and differ in defaults.
"""

import collections
import copy
import math
from typing import Any

import paddle

from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import refuse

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


class SGD(Optimizer):
    """Step against the gradient. With momentum, dampening and Nesterov's variant; Paddle's `SGD` has none of them."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        momentum: Any = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: Any = None,
        differentiable: bool = False,
        fused: Any = None,
    ) -> None:
        refuse(differentiable=differentiable)
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        if not group["momentum"]:
            return gradient
        old = state.get("momentum_buffer")
        velocity = gradient.clone() if old is None else group["momentum"] * old + (1 - group["dampening"]) * gradient
        state["momentum_buffer"] = velocity
        return gradient + group["momentum"] * velocity if group["nesterov"] else velocity


class Adam(Optimizer):
    """Step by the mean of recent gradients over the root of their mean square.

    Each group may have its own rate and betas, and `weight_decay` is added to the gradient.
    """

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: Any = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: Any = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        refuse(differentiable=differentiable)
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**settings, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        step, (beta1, beta2) = _count_step(state), group["betas"]
        first = _average(state, "exp_avg", gradient, beta1)
        second = _average(state, "exp_avg_sq", gradient * gradient, beta2)
        if group["amsgrad"]:
            second = state["max_exp_avg_sq"] = paddle.maximum(state.get("max_exp_avg_sq", second), second)
        return first / (1 - beta1**step) / (paddle.sqrt(second) / math.sqrt(1 - beta2**step) + group["eps"])


class AdamW(Adam):
    """Adam with the decay applied to the weights themselves."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: Any = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: Any = None,
    ) -> None:
        refuse(differentiable=differentiable)
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)


class Adamax(Optimizer):
    """Adam with the largest recent gradient in place of the second moment."""

    def __init__(
        self,
        params: Any,
        lr: Any = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: Any = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        )

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        beta1, beta2 = group["betas"]
        size = paddle.abs(gradient) + group["eps"]
        state["exp_inf"] = paddle.maximum(beta2 * state.get("exp_inf", size), size)
        return _average(state, "exp_avg", gradient, beta1) / (1 - beta1 ** _count_step(state)) / state["exp_inf"]


class RAdam(Optimizer):
    """Adam that leaves out the second moment for the first steps, while its estimate is too noisy."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: Any = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, {**settings, "decoupled_weight_decay": decoupled_weight_decay})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        step, (beta1, beta2) = _count_step(state), group["betas"]
        first = _average(state, "exp_avg", gradient, beta1) / (1 - beta1**step)
        second, limit = _average(state, "exp_avg_sq", gradient * gradient, beta2), 2 / (1 - beta2) - 1
        span = limit - 2 * step * beta2**step / (1 - beta2**step)
        if span <= 5:
            return first
        trust = (span - 4) * (span - 2) * limit / ((limit - 4) * (limit - 2) * span)
        return first * math.sqrt(trust * (1 - beta2**step)) / (paddle.sqrt(second) + group["eps"])


class NAdam(Optimizer):
    """Adam with Nesterov's momentum, which grows with the steps."""

    def __init__(
        self,
        params: Any,
        lr: Any = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: Any = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        decay = {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, settings | decay)

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        step, (beta1, beta2) = _count_step(state), group["betas"]
        now, then = (beta1 * (1 - 0.5 * 0.96 ** (n * group["momentum_decay"])) for n in (step, step + 1))
        product = state["mu_product"] = float(state.get("mu_product", 1)) * now
        first = _average(state, "exp_avg", gradient, beta1)
        second = _average(state, "exp_avg_sq", gradient * gradient, beta2) / (1 - beta2**step)
        ahead = gradient * (1 - now) / (1 - product) + first * then / (1 - product * then)
        return ahead / (paddle.sqrt(second) + group["eps"])


class RMSprop(Optimizer):
    """Step by the gradient over the root of its recent mean square.

    `eps` is added outside the root and `alpha` is 0.99; in Paddle it is inside, and 0.95.
    """

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        alpha: Any = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: Any = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: Any = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**settings, "centered": centered, "maximize": maximize})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        spread = _average(state, "square_avg", gradient * gradient, group["alpha"])
        if group["centered"]:
            spread = spread - _average(state, "grad_avg", gradient, group["alpha"]) ** 2
        direction = gradient / (paddle.sqrt(spread) + group["eps"])
        if group["momentum"]:
            direction = state["momentum_buffer"] = group["momentum"] * state.get("momentum_buffer", 0.0) + direction
        return direction


class Adagrad(Optimizer):
    """Each weight's steps shrink with the root of its sum of squared gradients."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1e-2,
        lr_decay: Any = 0,
        weight_decay: float = 0,
        initial_accumulator_value: Any = 0,
        eps: float = 1e-10,
        foreach: Any = None,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps, "maximize": maximize}
        super().__init__(params, {**settings, "initial_accumulator_value": initial_accumulator_value})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        state["sum"] = state.get("sum", group["initial_accumulator_value"]) + gradient * gradient
        slowdown = 1 + (_count_step(state) - 1) * group["lr_decay"]
        return gradient / (paddle.sqrt(state["sum"]) + group["eps"]) / slowdown


class Adadelta(Optimizer):
    """Each step is scaled by the ratio of recent steps to recent gradients."""

    def __init__(
        self,
        params: Any,
        lr: Any = 1.0,
        rho: Any = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: Any = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def _direction(self, gradient: Any, state: Any, group: Any) -> Any:
        spread = _average(state, "square_avg", gradient * gradient, group["rho"])
        direction = paddle.sqrt((state.get("acc_delta", 0.0) + group["eps"]) / (spread + group["eps"])) * gradient
        _average(state, "acc_delta", direction * direction, group["rho"])
        return direction
