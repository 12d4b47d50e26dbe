"""Linear and Embedding, with their weights split over mp.

Each makes its whole weight as the plain layer does, and keeps a part. Sizes need not divide.
"""

from dataclasses import replace

from paddle_dist import _core
from paddle_dist.distributed.differentiable import add_up, scatter, share
from paddle_dist.distributed.groups import Group
from paddle_dist.distributed.tensor_parallel import parts
from paddle_dist.nn import Layer
from paddle_dist.nn.initializer import Assign, Constant
from paddle_dist.nn.layer.common import required
from paddle_dist.nn.parameter import ParamAttrLike, to_attr
from paddle_dist.tensor import Tensor


class ParallelLayer(Layer):
    """A layer whose weight, of the whole `shape`, is split along `axis`. `what` is the user's name for that size."""

    def __init__(
        self,
        shape: list[int],
        axis: int,
        what: str,
        weight_attr: ParamAttrLike,
        has_bias: bool | None,
        mp_group: Group | None,
        name: str | None,
    ) -> None:
        super().__init__()
        call = type(self).__name__
        group = self.model_parallel_group = parts.mp_group(call, mp_group)
        self.world_size, self.rank, self.is_mp = group.nranks, group.rank, group.nranks > 1
        self._shape, self._weight_attr, self._name = shape, weight_attr, name
        mesh, self._split = parts.mesh_for(call, group), parts.split_of(call, what, group, (shape[axis],))
        # Paddle's scripts assign this rank's part, which fits only once the weight is cut.
        attr = to_attr(weight_attr) if weight_attr else None
        assign = attr.initializer if attr and self.is_mp and isinstance(attr.initializer, Assign) else None
        first = replace(attr, initializer=Constant()) if attr and assign else weight_attr
        self.weight = required(self, self.create_parameter(shape, first))
        self.bias = self.create_parameter(shape[1:], is_bias=True) if has_bias else None
        parts.cut(self.weight, mesh, self._split, axis)
        if assign:
            assign(self.weight)
        if axis == 1:
            parts.cut(self.bias, mesh, self._split, 0)

    def extra_repr(self) -> str:
        return f"{self._shape[0]}, {self._shape[1]}, mp_degree={self.world_size}"


class ColumnParallelLinear(ParallelLayer):
    """A Linear of which each rank computes some of the output features. With `gather_output`, every rank gets all.

    There is a bias only with `has_bias`. It is always fused with the product, whatever `fuse_matmul_bias` says.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__([in_features, out_features], 1, "out_features", weight_attr, has_bias, mp_group, name)
        self.gather_output = gather_output
        self.output_size_per_partition = self._split.sizes[self.rank]

    def _whole_input(self, x: Tensor) -> Tensor:
        return share(x, self.model_parallel_group, read_only=True)

    def forward(self, x: Tensor) -> Tensor:
        part = _core.linear(self._whole_input(x), self.weight, self.bias)
        return parts.gathered_features(part, self._split) if self.gather_output else part


class RowParallelLinear(ParallelLayer):
    """A Linear of which each rank takes some of the input features: all that it is given, with `input_is_parallel`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__([in_features, out_features], 0, "in_features", weight_attr, has_bias, mp_group, name)
        self.in_features, self.out_features, self.input_is_parallel = in_features, out_features, input_is_parallel
        self.input_size_per_partition = self._split.sizes[self.rank]

    def _combined(self, term: Tensor) -> Tensor:
        return add_up(term, self.model_parallel_group)

    def forward(self, x: Tensor) -> Tensor:
        wanted = self.input_size_per_partition if self.input_is_parallel else self.in_features
        if x.shape[-1:] != [wanted]:
            raise ValueError(
                f"{type(self).__name__}: with input_is_parallel={self.input_is_parallel} the input needs {wanted} "
                f"features, but has shape {x.shape}. Pass True after a layer with gather_output=False, and only then."
            )
        part = x if self.input_is_parallel else scatter(x, self._split, -1)
        return parts.with_bias(self._combined(_core.linear(part, self.weight, None)), self.bias)


class VocabParallelEmbedding(ParallelLayer):
    """An Embedding of which each rank holds some of the rows, from `vocab_start_index` on."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: ParamAttrLike = None,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__([num_embeddings, embedding_dim], 0, "num_embeddings", weight_attr, False, mp_group, name)
        del self.bias
        self.num_embeddings = self.origin_num_embeddings = num_embeddings
        self.vocab_start_index = self._split.spans[self.rank][0].start

    def forward(self, x: Tensor) -> Tensor:
        return parts.look_up(x, self.weight, self._split) if self.is_mp else _core.take(self.weight, x, 0, False)
