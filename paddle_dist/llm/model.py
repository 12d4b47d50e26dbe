"""What GPT-2 and Llama have in common: the call, attention, the head, and where they split."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from paddle_dist import _core, nn
from paddle_dist.distributed.differentiable import Split, share
from paddle_dist.distributed.tensor_parallel import parts, scope
from paddle_dist.distributed.tensor_parallel.plans import ColWiseParallel, RowWiseParallel
from paddle_dist.incubate.nn.functional import fused_rotary_position_embedding
from paddle_dist.llm import generation
from paddle_dist.llm.cache import KVCache
from paddle_dist.llm.config import Config
from paddle_dist.llm.loss import token_losses
from paddle_dist.nn import functional as F
from paddle_dist.nn.initializer import Normal
from paddle_dist.tensor import Tensor
from paddle_dist.tensor.creation import positions

if TYPE_CHECKING:
    from paddle_dist.llm.hub import Source

Rotation = tuple[Tensor, Tensor]  # Sines and cosines.

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate=True),
    "relu": F.relu,
    "silu": F.silu,
}


class Naming(NamedTuple):
    """A parameter is the files' tensors of these names, put end to end along their first axis, and then `transposed`.

    `lengths` are theirs along that axis, if there are several.
    """

    names: tuple[str, ...]
    transposed: bool = False
    lengths: tuple[int, ...] = ()

    def shapes(self, whole: Sequence[int]) -> dict[str, tuple[int, ...]]:
        """Those of the files' tensors, for a parameter of this shape."""
        first, *rest = whole[::-1] if self.transposed else whole
        return {name: (length, *rest) for name, length in zip(self.names, self.lengths or [first], strict=True)}


def linear(inputs: int, outputs: int, std: float, bias: bool) -> nn.Linear:
    return nn.Linear(inputs, outputs, Normal(std=std), None if bias else False)


def qkv_widths(config: Config) -> tuple[int, int, int]:
    return config.heads * config.head_size, config.kv_heads * config.head_size, config.kv_heads * config.head_size


class Attention(nn.Layer):
    """It counts the heads that it is given, so a rank may have any number of whole groups of them."""

    def __init__(self, config: Config, index: int, out_std: float) -> None:
        super().__init__()
        self.index, self.head_size, self.group_size = index, config.head_size, config.heads // config.kv_heads
        self.dropout = config.attention_dropout
        self.scale = config.head_size**-0.5 if config.scale_by_head_size else 1.0
        self.scale /= index + 1 if config.scale_by_layer else 1
        self.qkv = linear(config.width, sum(qkv_widths(config)), config.init_std, config.qkv_bias)
        self.q_norm = nn.RMSNorm(config.head_size, config.epsilon) if config.head_norms else None
        self.k_norm = nn.RMSNorm(config.head_size, config.epsilon) if config.head_norms else None
        self.out = linear(qkv_widths(config)[0], config.width, out_std, config.out_bias)

    def forward(self, x: Tensor, mask: Tensor | None, rotation: Rotation | None, cache: KVCache | None) -> Tensor:
        batch, length, _ = x.shape
        packed = self.qkv(x)
        groups = packed.shape[2] // (self.head_size * (self.group_size + 2))
        if self.group_size == 1:
            q, k, v = packed.reshape([batch, length, 3, groups, self.head_size]).unbind(2)
        else:
            heads = packed.reshape([batch, length, -1, self.head_size])
            q, k, v = _core.split(heads, [groups * self.group_size, groups, groups], 2)
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        if rotation:
            q, k, _ = fused_rotary_position_embedding(q, k, None, *rotation, use_neox_rotary_style=False)
        if cache is not None:
            k, v = cache.extend(self.index, k, v)
        causal = k.shape[1] == length > 1  # Behind a cache, the mask says what each query sees.
        mixed = F.scaled_dot_product_attention(q, k, v, mask, self.dropout, causal, self.training, scale=self.scale)
        result: Tensor = self.out(mixed.flatten(2))
        return result


class Head(nn.Layer):
    """Scores each token by its row of `weight`. A table that is split over the vocabulary is never gathered."""

    def __init__(self, config: Config, tokens: nn.Embedding) -> None:
        super().__init__()
        shape = [config.vocabulary, config.width]
        self.weight = tokens.weight if config.tied else self.create_parameter(shape, Normal(std=config.init_std))

    def table(self) -> tuple[Tensor, Split | None]:
        """This rank's rows, and how the vocabulary is split, if it is."""
        return scope.own_part(self, "weight", 0)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        rows, split = self.table()
        if labels is not None:
            return token_losses(x, rows, split, labels)
        if split is None:
            return x.matmul(rows, transpose_y=True)
        return parts.gathered_features(share(x, split.group, read_only=True).matmul(rows, transpose_y=True), split)


class LanguageModel(nn.Layer):
    """A causal language model. `source` is where it was loaded from, if it was."""

    tokens: nn.Embedding
    blocks: nn.LayerList
    norm: nn.Layer
    head: Head

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.source: Source | None = None
        self._unread = False
        self.tokens = nn.Embedding(config.vocabulary, config.width, weight_attr=Normal(std=config.init_std))

    def forward(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: KVCache | None = None,
        last_only: bool = False,
        labels: Tensor | None = None,
    ) -> Tensor:
        """The logits of the token after each of `ids`, as [batch, length, vocabulary].

        `attention_mask` is 0 at padding, and covers what the cache holds too. Positions count on from the cache's
        length, unless `position_ids` gives them. With `last_only`, the logits have a length of 1.

        `labels` holds the token that follows each of `ids`, or -100 where none is to be learned. With it, the result is
        each position's cross-entropy, [batch, length], which takes less time and memory than the logits do.
        """
        x = self.hidden(ids, attention_mask, position_ids, cache)
        if labels is not None and (last_only or not isinstance(labels, Tensor) or labels.shape != ids.shape):
            found = f"has {labels.shape}" if isinstance(labels, Tensor) else f"is a {type(labels).__name__}"
            raise ValueError(
                f"{type(self).__name__}: labels must be a Tensor of the shape of ids, {ids.shape}, and last_only must "
                f"be False; but labels {found}, and last_only={last_only}."
            )
        result: Tensor = self.head(x[:, -1:] if last_only else x, labels)
        return result

    def hidden(
        self,
        ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: KVCache | None = None,
    ) -> Tensor:
        """What forward() gives the head."""
        past = 0 if cache is None else cache.length
        self._check(ids, attention_mask, position_ids, past)
        if self._unread:
            self.initialize()
        total = past + ids.shape[1]
        if position_ids is None:
            position_ids = positions(total, ids._device)[None, past:]
        mask = _mask(attention_mask, past, total, self.config.window, ids._device)
        x, rotation = self._embed(ids, position_ids)
        for block in self.blocks:
            x = block(x, mask, rotation, cache)
        result: Tensor = self.norm(x)
        return result

    generate = generation.generate
    stream = generation.stream

    def initialize(self) -> None:
        """Gives lazy parameters their values now. So does a strategy, or a pretrained model's first use."""
        for parameter in self.parameters():
            parameter.initialize()
        self._unread = False

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if self._unread:
            self.initialize()
        return super().state_dict(*args, **kwargs)

    @property
    def parallel_config(self) -> dict[str, Any]:
        """The `config` for fleet.distributed_model() and dist.parallelize(). It serves every mesh."""
        config, gated = self.config, self.config.family != "gpt2"
        plan = {
            "tokens": RowWiseParallel(),
            "blocks.*.attention.qkv": ColWiseParallel(parts=qkv_widths(config), groups=config.kv_heads, trial=False),
            "blocks.*.attention.out": RowWiseParallel(groups=config.kv_heads),
            "blocks.*.mlp.up": ColWiseParallel(parts=2 if gated else 1, trial=False),
            "blocks.*.mlp.down": RowWiseParallel(),
            "head": RowWiseParallel(),
        }
        return {"mp_config": {"parallelize_plan": plan}, "pp_config": {"split_spec": "blocks"}}

    def namings(self) -> dict[str, Naming]:
        """What transformers calls each parameter that the model has, or that another of its family might have."""
        raise NotImplementedError

    def _embed(self, ids: Tensor, position_ids: Tensor) -> tuple[Tensor, Rotation | None]:
        raise NotImplementedError

    def _check(self, ids: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None, past: int) -> None:
        call = type(self).__name__
        for name, x in ("ids", ids), ("position_ids", ids if position_ids is None else position_ids):
            if not isinstance(x, Tensor) or x.dtype.label not in ("int32", "int64"):
                found = x.dtype.label if isinstance(x, Tensor) else f"a {type(x).__name__}"
                raise TypeError(f"{call}: {name} must be a Tensor of int32 or int64, not {found}.")
        if ids.ndim != 2 or not ids.size:
            raise ValueError(f"{call}: ids must have the shape [batch, length], and not be empty, but has {ids.shape}.")
        batch, length = ids.shape
        if past + length > self.config.context:
            cached = f", after {past} in the cache," if past else ""
            raise ValueError(
                f"{call}: {length} tokens{cached} do not fit the model's context of {self.config.context}; "
                "shorten the input."
            )
        if position_ids is not None and position_ids.shape not in ([batch, length], [1, length]):
            raise ValueError(f"{call}: position_ids has the shape {position_ids.shape}, but ids has {ids.shape}.")
        if attention_mask is None:
            return
        if not isinstance(attention_mask, Tensor):
            raise TypeError(f"{call}: attention_mask must be a Tensor, not a {type(attention_mask).__name__}.")
        if attention_mask.shape != [batch, past + length]:
            raise ValueError(
                f"{call}: attention_mask has the shape {attention_mask.shape}, but needs {[batch, past + length]}: "
                f"a 0 or a 1 for each of ids{', and for each position in the cache' if past else ''}."
            )


def _mask(padding: Tensor | None, past: int, total: int, window: int | None, device: int) -> Tensor | None:
    """Which keys each query sees, as far as attention's own causal mask does not say."""
    seen = None if padding is None else padding.astype("bool")[:, None, None]
    window = window if window and total > window else None
    if window or 0 < past < total - 1:
        keys = positions(total, device)
        behind = keys[past:, None] - keys
        near = (behind >= 0) & (behind < window) if window else behind >= 0
        seen = near if seen is None else seen & near
    return seen
