"""Reducing gradients and copying weights by hand, as Paddle scripts do."""

from collections.abc import Iterable

from paddle_dist.distributed.communication import ReduceOp, all_reduce
from paddle_dist.distributed.fleet.topology import HybridCommunicateGroup
from paddle_dist.distributed.groups import Group, init_parallel_env
from paddle_dist.distributed.mesh import DATA_AXES, Mesh, current_mesh
from paddle_dist.distributed.parallel import sync_params_buffers
from paddle_dist.distributed.reducer import Reducer
from paddle_dist.nn import Layer
from paddle_dist.nn.layout import is_held, mesh_of, stepped
from paddle_dist.tensor import Tensor


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: HybridCommunicateGroup | None) -> None:
    """Averages the gradients over the ranks that see different data. Averaging twice changes nothing."""
    parameter_list = list(parameter_list)
    mesh = hcg.mesh if hcg else mesh_of(parameter_list) or current_mesh()
    group = mesh.group(*DATA_AXES) if isinstance(mesh, Mesh) else init_parallel_env()
    # A sharded parameter's gradient is reduced by backward, whatever no_sync() says.
    parameters = [p for p in parameter_list if is_held(p) and not p.stop_gradient and stepped(p) is p]
    for reducer in dict.fromkeys(filter(None, map(Reducer.of, parameters))):
        reducer.reduce()
    fused_allreduce_gradients_with_group([p for p in parameters if not Reducer.of(p)], group)


def fused_allreduce_gradients_with_group(
    parameter_list: Iterable[Tensor], group: Group, bucket_size: int = 128 * 2**20, scale: float | None = None
) -> None:
    """Sums the gradients over the group and divides by `scale`, by default its size. All members need the same ones."""
    grads = [grad for p in parameter_list if not p.stop_gradient and (grad := p._precise_grad) is not None]
    for task in [all_reduce(grad, ReduceOp.SUM if scale else ReduceOp.AVG, group, sync_op=False) for grad in grads]:
        if task:
            task.wait()
    for grad in grads if scale else ():
        grad.divide_(scale or 1)


def broadcast_dp_parameters(model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True) -> None:
    sync_params_buffers(model, hcg.get_data_parallel_group(), hcg.get_data_parallel_group_src_rank())


def broadcast_sharding_parameters(model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True) -> None:
    sync_params_buffers(model, hcg.get_sharding_parallel_group(), hcg.get_sharding_parallel_group_src_rank())


def broadcast_mp_parameters(model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True) -> None:
    sync_params_buffers(model, hcg.get_model_parallel_group(), hcg.get_model_parallel_group_src_rank(), True)
