"""Learning-rate schedules. Each attaches itself to an optimizer that exists already; in Paddle that has no effect."""

import bisect
import collections
import math
from typing import Any

SERVES = ("torch.optim.lr_scheduler",)


class LRScheduler:
    """Sets the `lr` of each parameter group of an optimizer that exists already; in Paddle that has no effect."""

    def get_lr(self) -> Any:
        raise NotImplementedError

    def __init__(self, optimizer: Any, last_epoch: int = -1, verbose: bool = False) -> None:
        self.optimizer, self.last_epoch, self._step_count = optimizer, last_epoch, 0
        for group in optimizer.param_groups if last_epoch == -1 else ():
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.step()

    def state_dict(self) -> Any:
        return {name: value for name, value in vars(self).items() if name not in ("optimizer", "lr_lambdas")}

    def load_state_dict(self, state_dict: Any) -> None:
        vars(self).update({name: value for name, value in state_dict.items() if name != "lr_lambdas"})

    def get_last_lr(self) -> Any:
        return self._last_lr

    def _rates(self) -> Any:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _each(self, value: Any) -> Any:
        return list(value) if isinstance(value, (tuple, list)) else [value] * len(self.optimizer.param_groups)

    def _set(self, rates: Any) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = self._rates()

    def step(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)())


class _Scaled(LRScheduler):
    """A schedule that multiplies the current rate, so that several can act on one optimizer."""

    _change: Any
    _factor: Any

    def get_lr(self) -> Any:
        return [rate * self._change(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> Any:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaled):
    """Multiply the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Any, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: Any) -> Any:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1

    def _factor(self, epoch: Any) -> Any:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaled):
    """Multiply the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Any, milestones: Any, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.milestones, self.gamma = collections.Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: Any) -> Any:
        return self.gamma ** self.milestones[epoch]

    def _factor(self, epoch: Any) -> Any:
        return self.gamma ** bisect.bisect_right(sorted(self.milestones.elements()), epoch)


class ExponentialLR(StepLR):
    """Multiply the rate by `gamma` at every step."""

    def __init__(self, optimizer: Any, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class _Curve(_Scaled):
    def _change(self, epoch: Any) -> Any:
        before = self._factor(epoch - 1) if epoch else 1
        return self._factor(epoch) / before if before else 1


class LinearLR(_Curve):
    """A factor on the rate that moves in a straight line for `total_iters` steps."""

    def __init__(
        self,
        optimizer: Any,
        start_factor: Any = 1 / 3,
        end_factor: Any = 1.0,
        total_iters: Any = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return self.start_factor + (self.end_factor - self.start_factor) * min(epoch / self.total_iters, 1)


class ConstantLR(_Curve):
    """A factor on the rate for the first `total_iters` steps."""

    def __init__(
        self, optimizer: Any, factor: Any = 1 / 3, total_iters: Any = 5, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return self.factor if epoch < self.total_iters else 1.0


class PolynomialLR(_Curve):
    """The rate falls to zero in `total_iters` steps, as a power of what is left of them."""

    def __init__(
        self, optimizer: Any, total_iters: Any = 5, power: Any = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> Any:
        return (1 - min(epoch / self.total_iters, 1)) ** self.power


class LambdaLR(LRScheduler):
    """The initial rate times a function of the epoch, which may differ by group."""

    def __init__(self, optimizer: Any, lr_lambda: Any, last_epoch: int = -1, verbose: bool = False) -> None:
        self.optimizer = optimizer
        self.lr_lambdas = self._each(lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Any:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Each step multiplies the current rate by a function of the epoch."""

    def get_lr(self) -> Any:
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) if self.last_epoch else rate for rate, factor in pairs]


class ChainedScheduler(LRScheduler):
    """Each step is a step of every schedule."""

    def __init__(self, schedulers: Any, optimizer: Any = None) -> None:
        self._schedulers, self.optimizer = list(schedulers), optimizer or schedulers[0].optimizer
        self._last_lr = self._rates()

    def state_dict(self) -> Any:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for each, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            each.load_state_dict(state)

    def step(self, epoch: Any = None) -> None:
        for each in self._schedulers:
            each.step()
        self._last_lr = self._rates()


class SequentialLR(ChainedScheduler):
    """One schedule after another. At each milestone the next starts, from the initial rate."""

    def __init__(self, optimizer: Any, schedulers: Any, milestones: Any, last_epoch: int = -1) -> None:
        super().__init__(schedulers, optimizer)
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._set([group["initial_lr"] for group in optimizer.param_groups])
        for each in schedulers:
            each.last_epoch -= 1
        schedulers[0]._step_count = 0
        schedulers[0].step()
        self._last_lr = self._rates()

    def step(self, epoch: Any = None) -> None:
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        current.step(0 if self.last_epoch in self._milestones else None)
        self._last_lr = self._rates()


class CyclicLR(LRScheduler):
    """The rate rises and falls in straight lines, and the momentum moves the other way."""

    def __init__(
        self,
        optimizer: Any,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: Any = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Any = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.8,
        max_momentum: Any = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        self.up, self.down = step_size_up, step_size_up if step_size_down is None else step_size_down
        self.mode, self.gamma, self.scale_mode, self.cycle_momentum = mode, gamma, scale_mode, cycle_momentum
        self.lr_lambdas = scale_fn  # under this name it stays out of `state_dict`
        self.peaks, self.lows, self.highs = map(self._each, (max_lr, base_momentum, max_momentum))
        if last_epoch == -1:
            self._set(self._each(base_lr))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Any:
        cycle, step = divmod(self.last_epoch, self.up + self.down)
        height = step / self.up if step <= self.up else 1 - (step - self.up) / self.down
        if self.lr_lambdas:
            height *= self.lr_lambdas(cycle + 1 if self.scale_mode == "cycle" else self.last_epoch)
        else:
            height *= {"triangular": 1, "triangular2": 0.5**cycle, "exp_range": self.gamma**self.last_epoch}[self.mode]
        momenta = zip(self.optimizer.param_groups, self.lows, self.highs, strict=True)
        for group, low, high in momenta if self.cycle_momentum else ():
            _set_momentum(group, high - (high - low) * height)
        return [base + (peak - base) * height for base, peak in zip(self.base_lrs, self.peaks, strict=True)]


def _set_momentum(group: Any, value: Any) -> None:
    group.update({"betas": (value, group["betas"][1])} if "betas" in group else {"momentum": value})


def _cosine(fraction: Any) -> Any:
    return (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the initial rate to `eta_min`, taken step by step from the current rate."""

    def __init__(
        self, optimizer: Any, T_max: int, eta_min: float = 0.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _get_closed_form_lr(self) -> Any:
        return [self.eta_min + (base - self.eta_min) * _cosine(self.last_epoch / self.T_max) for base in self.base_lrs]

    def get_lr(self) -> Any:
        epoch, period, low = self.last_epoch, self.T_max, self.eta_min
        if self._step_count == 1:
            return self._rates()
        if (epoch - 1 - period) % (2 * period) == 0:  # leaving the trough, where the ratio below is 0 / 0
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - low) * (1 - _cosine(1 / period)) for rate, base in pairs]
        return [low + (rate - low) * _cosine(epoch / period) / _cosine((epoch - 1) / period) for rate in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min`, again and again, each `T_mult` times as long as the last."""

    def __init__(
        self,
        optimizer: Any,
        T_0: int,
        T_mult: Any = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Any:
        epoch, period = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return [self.eta_min + (base - self.eta_min) * _cosine(epoch / period) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """The rate rises to `max_lr`, and then falls to almost nothing. Also moves the momentum, the other way."""

    def __init__(
        self,
        optimizer: Any,
        max_lr: Any,
        total_steps: Any = None,
        epochs: Any = None,
        steps_per_epoch: Any = None,
        pct_start: Any = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: Any = 25.0,
        final_div_factor: Any = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.optimizer, self.total_steps = optimizer, total_steps or epochs * steps_per_epoch
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        rise = pct_start * self.total_steps - 1
        self.turns = [0, rise, *[2 * rise] * three_phase, self.total_steps - 1]
        self.rates, self.momenta = [], []
        settings = zip(optimizer.param_groups, *map(self._each, (max_lr, base_momentum, max_momentum)), strict=True)
        for group, peak, low, high in settings:
            start = group["initial_lr"] = peak / div_factor
            self.rates.append([start, peak, *[start] * three_phase, start / final_div_factor])
            self.momenta.append([high, low, *[high] * three_phase, high])
        super().__init__(optimizer, last_epoch)

    def _along(self, points: Any) -> Any:
        phase = bisect.bisect_left(self.turns, self.last_epoch, 1, len(self.turns) - 1)
        done = (self.last_epoch - self.turns[phase - 1]) / (self.turns[phase] - self.turns[phase - 1])
        left = _cosine(done) if self.anneal_strategy == "cos" else 1 - done
        return points[phase] + (points[phase - 1] - points[phase]) * left

    def get_lr(self) -> Any:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"Tried to step {self.last_epoch} times, of {self.total_steps} in all")
        for group, points in zip(self.optimizer.param_groups, self.momenta, strict=True) if self.cycle_momentum else ():
            _set_momentum(group, self._along(points))
        return [self._along(points) for points in self.rates]


class ReduceLROnPlateau(LRScheduler):
    """Lower each group's rate once a metric has stopped improving for `patience` steps."""

    def __init__(
        self,
        optimizer: Any,
        mode: str = "min",
        factor: Any = 0.1,
        patience: int = 10,
        threshold: Any = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = threshold, threshold_mode, cooldown, eps
        self.min_lrs, self._last_lr = self._each(min_lr), self._rates()
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        value, sign = float(metrics.item() if hasattr(metrics, "item") else metrics), 1 if self.mode == "max" else -1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        margin = sign * self.threshold
        better = sign * value > sign * (
            self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        )
        self.best, self.num_bad_epochs = (value, 0) if better else (self.best, self.num_bad_epochs + 1)
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(rates)
