"""Llama, and the models of its shape: Mistral, Qwen2 and Qwen3."""

from paddle_dist import _core, nn
from paddle_dist.incubate.nn.functional import swiglu
from paddle_dist.llm.cache import KVCache
from paddle_dist.llm.config import Config
from paddle_dist.llm.model import ACTIVATIONS, Attention, Head, LanguageModel, Naming, Rotation, linear, qkv_widths
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor, to_tensor
from paddle_dist.tensor.creation import positions

_BLOCK_NAMES = {
    "attention_norm": ["input_layernorm"],
    "attention.qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.q_norm": ["self_attn.q_norm"],
    "attention.k_norm": ["self_attn.k_norm"],
    "attention.out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp.up": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down": ["mlp.down_proj"],
}


class GatedMLP(nn.Layer):
    """The first half of `up` is the gate."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.up = linear(config.width, 2 * config.mlp_width, config.init_std, config.mlp_bias)
        self.activation = config.activation
        self.down = linear(config.mlp_width, config.width, config.init_std, config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x)
        if self.activation == "silu":
            x = swiglu(x)
        else:
            gate, value = x.chunk(2, -1)
            x = ACTIVATIONS[self.activation](gate) * value
        result: Tensor = self.down(x)
        return result


class Block(nn.Layer):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(config.width, config.epsilon)
        self.attention = Attention(config, index, config.init_std)
        self.mlp_norm = nn.RMSNorm(config.width, config.epsilon)
        self.mlp = GatedMLP(config)

    def forward(self, x: Tensor, mask: Tensor | None, rotation: Rotation | None, cache: KVCache | None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), mask, rotation, cache)
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Llama(LanguageModel):
    """Rotary positions, RMSNorm, a gated MLP, and query heads that share keys and values in groups."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.blocks = nn.LayerList([Block(config, index) for index in range(config.layers)])
        self.norm = nn.RMSNorm(config.width, config.epsilon)
        self.head = Head(config, self.tokens)
        # By device. As a buffer it would be cast to 16 bits with the weights, which is too coarse for angles.
        self._frequencies: dict[int, Tensor] = {}

    def _embed(self, ids: Tensor, position_ids: Tensor) -> tuple[Tensor, Rotation | None]:
        frequencies = self._frequencies.get(ids._device)
        if frequencies is None or frequencies._shape_only:
            frequencies = self._frequencies[ids._device] = to_tensor(self.config.frequencies * 2, "float32", ids.place)
        # The look-up refuses a position outside the context, and makes no GPU wait.
        places = _core.take(positions(self.config.context, ids._device), position_ids, 0, False)
        with auto_cast(enable=False):
            angles = places.astype("float32")[:, :, None, None] * frequencies
            rotation = angles.sin(), angles.cos()
        return self.tokens(ids), rotation

    def namings(self) -> dict[str, Naming]:
        lengths = {"attention.qkv": qkv_widths(self.config), "mlp.up": (self.config.mlp_width,) * 2}
        namings = {
            "tokens.weight": Naming(("model.embed_tokens.weight",)),
            "norm.weight": Naming(("model.norm.weight",)),
            "head.weight": Naming(("lm_head.weight",)),
        }
        for index in range(self.config.layers):
            for ours, theirs in _BLOCK_NAMES.items():
                for kind in "weight", "bias":
                    names = tuple(f"model.layers.{index}.{name}.{kind}" for name in theirs)
                    transposed = kind == "weight" and not ours.endswith("norm")
                    namings[f"blocks.{index}.{ours}.{kind}"] = Naming(names, transposed, lengths.get(ours, ()))
        return namings
