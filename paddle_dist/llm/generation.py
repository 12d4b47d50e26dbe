"""Continuing prompts token by token, with a key-value cache, on any mesh."""

import contextlib
import random
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, overload

from paddle_dist import _core
from paddle_dist.autograd import no_grad
from paddle_dist.device.places import place_of
from paddle_dist.distributed.communication import broadcast
from paddle_dist.distributed.mesh import DATA_AXES, Mesh
from paddle_dist.distributed.objects import all_gather_object
from paddle_dist.distributed.sharding.sharder import sharder_of
from paddle_dist.llm.cache import KVCache
from paddle_dist.llm.config import Config
from paddle_dist.llm.sampling import Sampler, is_integer, mark
from paddle_dist.nn import Layer
from paddle_dist.nn.layer.wrapper import unwrapped
from paddle_dist.nn.layout import layout_of
from paddle_dist.precision import auto_cast
from paddle_dist.tensor import Tensor, philox, to_tensor
from paddle_dist.tensor.creation import positions

# Positions that the cache sets aside beyond the prompts. More are made as they are needed.
_RESERVE = 1024
# Prompts that need a mask go in by this many tokens, so that no mask grows with the square of their length.
_CHUNK = 512


class Options(TypedDict, total=False):
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float
    eos_ids: int | Sequence[int] | None
    seed: int | None


@overload
def generate(model: Layer, prompts: Sequence[int], max_new_tokens: int, **options: Unpack[Options]) -> list[int]: ...
@overload
def generate(
    model: Layer, prompts: Sequence[Sequence[int]] | Tensor, max_new_tokens: int, **options: Unpack[Options]
) -> list[list[int]]: ...
def generate(model: Layer, prompts: Any, max_new_tokens: int, **options: Unpack[Options]) -> Any:
    """The ids that follow each prompt, up to and with an end token. One prompt gives one list, and a batch a list each.

    It takes the likeliest token, unless `temperature`, `top_k` or `top_p` is given. `eos_ids` are by default the
    model's. All ranks that hold parts of one model call it with the same arguments, and get the same result.
    """
    prompts = _listed(prompts)
    single = isinstance(prompts, list) and bool(prompts) and is_integer(prompts[0])
    run = _Run("generate", model, [prompts] if single else prompts, max_new_tokens, options)
    results: list[list[int]] = [[] for _ in run.request.prompts]
    for step in run.steps():
        for row, token in step:
            results[row].append(token)
    return results[0] if single else results


def stream(
    model: Layer, prompt: Sequence[int] | Tensor, max_new_tokens: int, **options: Unpack[Options]
) -> Iterator[int]:
    """As `generate` for one prompt, giving each id as soon as it is chosen."""
    run = _Run("stream", model, [prompt], max_new_tokens, options)
    return (token for step in run.steps() for _, token in step)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple | range) else value


def _ids(call: str, name: str, value: Any, vocabulary: int) -> list[int]:
    ids = _listed(value)
    if not isinstance(ids, list) or not all(type(each) is int or is_integer(each) for each in ids):
        raise TypeError(f"{call}: {name} must be a list of ids, as tokenizer.encode() gives, not {value!r:.60}.")
    if (stray := next((each for each in ids if not 0 <= each < vocabulary), None)) is not None:
        raise ValueError(f"{call}: {name} has the id {stray}, but the model's are 0 to {vocabulary - 1}.")
    return list(map(int, ids))


@dataclass(frozen=True)
class _Request:
    prompts: list[list[int]]
    max_new_tokens: int
    sampler: Sampler
    eos_ids: frozenset[int]

    @classmethod
    def checked(cls, call: str, config: Config, prompts: Any, count: int, options: Options) -> "_Request":
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{call}: there is no option {unknown[0]!r}; it has {', '.join(Options.__annotations__)}.")
        if not is_integer(count) or count < 0:
            raise ValueError(f"{call}: max_new_tokens={count!r} must be an integer, 0 or more.")
        if (seed := options.get("seed")) is not None and not is_integer(seed):
            raise ValueError(f"{call}: seed={seed!r} must be an integer.")
        top_k, top_p, temperature = options.get("top_k"), options.get("top_p"), options.get("temperature")
        if temperature is None:
            temperature = float(top_k is not None or top_p is not None)
        sampler = Sampler(temperature, top_k, top_p, options.get("repetition_penalty", 1.0))
        sampler.check(call)

        if not isinstance(prompts, list):
            raise TypeError(f"{call}: prompts must be lists of ids, as tokenizer.encode() gives, not {prompts!r:.60}.")
        rows = []
        for index, prompt in enumerate(prompts):
            name = "the prompt" if len(prompts) == 1 else f"prompt {index}"
            rows.append(_ids(call, name, prompt, config.vocabulary))
            if not (length := len(rows[-1])):
                raise ValueError(f"{call}: {name} is empty; to begin from nothing, pass [tokenizer.bos_id].")
            if length + count > config.context:
                fewer = f", or ask for at most {config.context - length}" if length < config.context else ""
                raise ValueError(
                    f"{call}: {name} has {length} tokens, and with max_new_tokens={count} that is more than the "
                    f"model's context of {config.context}; shorten it{fewer}."
                )
        given = options.get("eos_ids")
        ends = _ids(call, "eos_ids", [given] if is_integer(given) else given or [], config.vocabulary)
        return cls(rows, int(count), sampler, frozenset(config.eos_ids if given is None else ends))


class _Run:
    """One call on one rank."""

    def __init__(self, call: str, model: Layer, prompts: Any, count: int, options: Options) -> None:
        self._call, self._model = call, unwrapped(model)
        config = getattr(self._model, "config", None)
        if not (isinstance(self._model, Layer) and isinstance(config, Config)):
            raise TypeError(f"{call}: model must come from llm.from_pretrained(), and not be a {type(model).__name__}.")
        self._config, self.request = config, _Request.checked(call, config, prompts, count, options)
        parameters = self._model.parameters()
        self._place = place_of(parameters[0]._device)
        self._layers = [vars(layer) for layer in self._model.sublayers(include_self=True)]
        self._autocast = vars(self._model).get("_fleet_autocast") or contextlib.nullcontext()

        seed = options.get("seed")
        if seed is None and self.request.sampler.temperature:
            seed = int(float(philox.tensors.draw("uniform", [], "float64", -1)) * 2**53)
        self._seed = seed
        mesh = next((layout.mesh for each in parameters if (layout := layout_of(each))), None)
        self._team = None  # The ranks that hold parts of this replica.
        if isinstance(mesh, Mesh) and mesh.degree("pp", "mp") > 1:
            self._team = mesh.group("pp", "mp", purpose="generation")
        self._sharder = sharder_of(self._model)
        if self._team:
            self._require_same_request()

    def _require_same_request(self) -> None:
        assert self._team
        requests: list[_Request] = []
        all_gather_object(requests, self.request, self._team)
        for rank, request in zip(self._team.ranks, requests, strict=True):
            if request != requests[0]:
                raise ValueError(
                    f"{self._call}: ranks {self._team.ranks[0]} and {rank} hold parts of one model, but were given "
                    f"different {'prompts' if request.prompts != requests[0].prompts else 'options'}. Only ranks along "
                    "the dp and sharding axes may differ."
                )

    def steps(self) -> Generator[list[tuple[int, int]], None, None]:
        """For each new position, the rows that have not ended before it, with their tokens."""
        with contextlib.suppress(GeneratorExit):  # A reader that has had enough must still serve the other replicas.
            if self.request.prompts and self.request.max_new_tokens:
                yield from self._decode()
        while self._shares_weights() and self._anyone_working(False):
            self._logits(self._tensor([[0]]))

    def _decode(self) -> Iterator[list[tuple[int, int]]]:
        prompts, count, sampler = self.request.prompts, self.request.max_new_tokens, self.request.sampler
        width = max(map(len, prompts))
        # Prompts end together. Their padding repeats their first token, so that the penalty need not tell it apart.
        ids = self._tensor([prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts])
        pads = [[width - len(prompt)] for prompt in prompts]
        padding = self._tensor(pads) if any(pad for (pad,) in pads) else None
        seen = None
        if sampler.repetition_penalty != 1:
            seen = _core.full([len(prompts), self._config.vocabulary], False, "bool", ids._device)
        cache = KVCache(width + min(count - 1, _RESERVE))
        rows, ended = list(range(len(prompts))), set[int]()
        # A row's draws depend on the seed and its index alone, and so not on when the others end.
        series = [random.Random(f"{self._seed} {row}") for row in rows if sampler.temperature]

        for _ in range(count):
            chunk = _CHUNK if padding is not None or self._config.window else ids.shape[1]
            for start in range(0, ids.shape[1], chunk):
                logits = self._feed(ids[:, start : start + chunk], padding, cache)
            with auto_cast(enable=False):
                if seen is not None:
                    mark(seen, ids)
                chosen = sampler.choose(logits, seen, [series[row].random() for row in rows if series])
            if self._team:  # Ranks may have other seeds, or round differently.
                broadcast(chosen, self._team.ranks[0], self._team)
            step = [(row, token) for row, token in zip(rows, chosen.tolist(), strict=True) if row not in ended]
            if broken := [row for row, token in step if token < 0]:
                raise FloatingPointError(
                    f"{self._call}: the logits for prompt {broken[0]} are NaN or infinite. The weights may have "
                    "diverged in training, or float16 may have overflowed, which bfloat16 does not."
                )
            yield step
            ended.update(row for row, token in step if token in self.request.eos_ids)
            if len(ended) == len(prompts):
                return
            ids = chosen.clip(0)[:, None] if ended else chosen[:, None]
            # Dropping rows copies the cache, so it waits until half of them can go.
            if 2 * (len(prompts) - len(ended)) <= len(rows):
                kept = self._tensor([at for at, row in enumerate(rows) if row not in ended])
                rows = [row for row in rows if row not in ended]
                cache.keep(kept)
                ids = ids[kept]
                padding, seen = (None if x is None else x[kept] for x in (padding, seen))

    def _feed(self, ids: Tensor, padding: Tensor | None, cache: KVCache) -> Tensor:
        mask = places = None
        if padding is not None:
            places = positions(cache.length + ids.shape[1], ids._device) - padding
            mask, places = places >= 0, places[:, cache.length :].clip(0)
        if self._shares_weights():
            self._anyone_working(True)
        return self._logits(ids, attention_mask=mask, position_ids=places, cache=cache)

    def _logits(self, ids: Tensor, **arguments: Any) -> Tensor:
        """Modes are set for each call, since a stream's reader runs its own code between calls."""
        training = [layer for layer in self._layers if layer["training"]]
        try:
            for layer in training:
                layer["training"] = False
            with no_grad(), self._autocast:
                logits: Tensor = self._model(ids, last_only=True, **arguments)
                return logits[:, 0]
        finally:
            for layer in training:
                layer["training"] = True

    def _shares_weights(self) -> bool:
        """Whether replicas gather weights from each other, so that all must call the model equally often."""
        return bool(self._sharder and self._sharder.gathers_on_demand)

    def _anyone_working(self, working: bool) -> bool:
        assert self._sharder
        return bool(self._sharder.mesh.total(self._tensor([working]), *DATA_AXES))

    def _tensor(self, values: list[Any]) -> Tensor:
        return to_tensor(values, "int64", self._place)
