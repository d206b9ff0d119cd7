"""Training in several processes."""

import multiprocessing
import multiprocessing.connection
import os
import urllib.parse
from typing import Any

import paddle

from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import refuse
from convkit.translate.runtime.norm_layers import _BatchNorm
from convkit.translate.runtime.normalisation import _affine, _per_channel, _track

SERVES = ("torch.distributed",)


def init_process_group(
    backend: Any = None,
    init_method: Any = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    device_id: Any = None,
) -> None:
    """Join the other processes. torch's arguments and environment variables are turned into Paddle's."""
    refuse(store=store)
    address = urllib.parse.urlparse(init_method or "env://")
    if address.scheme not in ("env", "tcp"):
        raise NotImplementedError(f"Paddle cannot meet at {init_method}; use env:// or tcp://")
    rank = int(os.environ["RANK"]) if rank < 0 else rank
    world_size = int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size
    os.environ.update(PADDLE_TRAINER_ID=str(rank), PADDLE_TRAINERS_NUM=str(world_size), CONVKIT_PROCESS_GROUP="1")
    if world_size > 1:
        host, port = address.hostname or os.environ["MASTER_ADDR"], address.port or int(os.environ["MASTER_PORT"])
        endpoints = [f"{host}:{port + index}" for index in range(world_size)]
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port), PADDLE_CURRENT_ENDPOINT=endpoints[rank])
        os.environ.update(PADDLE_TRAINER_ENDPOINTS=",".join(endpoints))
        os.environ["PADDLE_DISTRI_BACKEND"] = backend or ("nccl" if paddle.cuda.is_available() else "gloo")
        paddle.distributed.init_parallel_env()


def is_initialized() -> Any:
    """Whether `init_process_group` has run."""
    return "CONVKIT_PROCESS_GROUP" in os.environ


def destroy_process_group(group: Any = None) -> None:
    """Wait for the other processes, and leave the group."""
    refuse(group=group)
    barrier()
    os.environ.pop("CONVKIT_PROCESS_GROUP", None)


def get_rank(group: Any = None) -> Any:
    """This process's number."""
    refuse(group=group)
    return int(os.environ.get("PADDLE_TRAINER_ID", 0))


def get_world_size(group: Any = None) -> Any:
    """How many processes there are."""
    refuse(group=group)
    return int(os.environ.get("PADDLE_TRAINERS_NUM", 1))


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> None:
    """Wait until every process is here."""
    refuse(group=group, async_op=async_op)
    if get_world_size() > 1:
        paddle.distributed.barrier()


def all_reduce(
    tensor: Any, op: Any = paddle.distributed.ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> None:
    """Combine in place across processes. The mean is a sum divided, which every backend can do."""
    refuse(group=group, async_op=async_op)
    if get_world_size() > 1:
        averaging, shared = op == paddle.distributed.ReduceOp.AVG, tensor.detach().clone()
        paddle.distributed.all_reduce(shared, paddle.distributed.ReduceOp.SUM if averaging else op)
        write(tensor.detach(), shared / get_world_size() if averaging else shared)


def broadcast(tensor: Any, src: Any, group: Any = None, async_op: bool = False) -> None:
    """Give every process the values that process `src` has."""
    refuse(group=group, async_op=async_op)
    if get_world_size() > 1:
        shared = tensor.detach().clone()
        paddle.distributed.broadcast(shared, src)
        write(tensor.detach(), shared)


def all_gather(tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False) -> None:
    """Collect every process's tensor. Fills the tensors in the list; Paddle's appends to it."""
    refuse(group=group, async_op=async_op)
    for rank, slot in enumerate(tensor_list):
        broadcast(write(slot, tensor.detach()), rank)


def spawn(
    fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, daemon: bool = False, start_method: str = "spawn"
) -> None:
    """Run `fn(rank, *args)` in `nprocs` processes. Paddle's `spawn` does not pass the rank."""
    if not join:
        raise NotImplementedError("spawn with join=False has no counterpart in Paddle")
    context: Any = multiprocessing.get_context(start_method)
    running = [context.Process(target=fn, args=(rank, *args), daemon=daemon) for rank in range(nprocs)]
    for process in running:
        process.start()
    try:
        while running:
            ended = multiprocessing.connection.wait([process.sentinel for process in running])
            for process in [each for each in running if each.sentinel in ended]:
                process.join()
                running.remove(process)
                if process.exitcode:
                    raise RuntimeError(f"{process.name} ended with exit code {process.exitcode}")
    finally:
        for process in running:
            process.terminate()


class DataParallel(paddle.nn.Layer):
    """Keeps the layer as `module`, so checkpoint names match. The whole batch runs on one device."""

    def __init__(self, module: Any, device_ids: Any = None, output_device: Any = None, dim: Any = 0) -> None:
        super().__init__()
        self.module, self.device_ids = module, device_ids or []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def _shared_gradient(gradient: Any) -> Any:
    gradient = gradient.clone()
    all_reduce(gradient, paddle.distributed.ReduceOp.AVG)
    return gradient


class DistributedDataParallel(DataParallel):
    """Starts from the first process's weights and averages each gradient as it is computed."""

    def __init__(
        self,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        dim: Any = 0,
        broadcast_buffers: bool = True,
        process_group: Any = None,
        bucket_cap_mb: Any = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__(module, device_ids)
        refuse(process_group=process_group)
        self.broadcast_buffers = broadcast_buffers
        for parameter in module.parameters():
            broadcast(parameter, 0)
            if not parameter.stop_gradient and get_world_size() > 1:
                parameter.register_hook(_shared_gradient)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.training and paddle.is_grad_enabled():
            for buffer in self.module.state_dict().values():
                if not isinstance(buffer, paddle.nn.Parameter):
                    broadcast(buffer, 0)
        return self.module(*inputs, **kwargs)


class _SumAcross(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, values: Any) -> Any:
        all_reduce(total := values.clone())
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        all_reduce(total := gradient.clone())
        return total


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation over the batches of all processes. Paddle's has no CPU kernel."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: Any = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        refuse(process_group=process_group)
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Any) -> Any:
        if not self.training or get_world_size() == 1:
            return super().forward(input)
        axes = [0, *range(2, input.ndim)]
        count, total = _SumAcross.apply(paddle.stack([paddle.ones_like(input).sum(axes), input.sum(axes)]))
        centre = total / count
        centred = input - _per_channel(centre, input)
        spread = _SumAcross.apply((centred * centred).sum(axes)) / count
        if self.track_running_stats:
            self.num_batches_tracked.add_(paddle.ones([], "int64"))
            momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
            _track(self.running_mean, self.running_var, centre.detach(), spread.detach(), float(count[0]), momentum)
        return _affine(centred * _per_channel(paddle.rsqrt(spread + self.eps), input), self.weight, self.bias)

    @classmethod
    def convert_sync_batchnorm(cls, module: Any, process_group: Any = None) -> Any:
        if isinstance(module, _BatchNorm):
            settings = (module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats)
            old, module = module, cls(*settings, process_group)
            module._parameters, module._buffers, module.training = old._parameters, old._buffers, old.training
        for name, child in module.named_children():
            module.add_sublayer(name, cls.convert_sync_batchnorm(child, process_group))
        return module


def data_parallel(
    module: Any, inputs: Any, device_ids: Any = None, output_device: Any = None, dim: Any = 0, module_kwargs: Any = None
) -> Any:
    """The whole batch runs on one device."""
    return module(*(inputs if isinstance(inputs, tuple) else (inputs,)), **(module_kwargs or {}))
