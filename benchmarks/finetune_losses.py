"""How closely our logits, and the losses of examples/finetune.py, follow transformers', in float32 on the CPU.

python benchmarks/finetune_losses.py openai-community/gpt2                            # one process
python benchmarks/finetune_losses.py openai-community/gpt2 --config configs/3d.yaml   # and that layout
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import finetune_torch
import numpy as np
import torch
import transformers
import yaml

import paddle_dist as paddle
from paddle_dist import llm

EXAMPLE = Path(__file__).parents[1] / "examples" / "finetune.py"
WEIGHT_DECAY = 0.1


def options(steps: int, batch_size: int, context: int, rate: float) -> list[str]:
    given = {"steps": steps, "batch-size": batch_size, "context": context, "learning-rate": rate}
    return [f"--{name}={value}" for name, value in (given | {"weight-decay": WEIGHT_DECAY}).items()]


def losses_in(output: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"(?:step +\d+/\d+|validation \w+)  loss (\S+)", output)]


def in_float32(config: Path, folder: Path) -> Path:
    (copy := folder / config.name).write_text(yaml.safe_dump(yaml.safe_load(config.read_bytes()) | {"amp": False}))
    return copy


def logits_difference(name: str, length: int) -> float:
    ours, theirs = llm.from_pretrained(name), transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    ids = [llm.Tokenizer.from_pretrained(name).encode(topics["specialnames"])[: min(length, ours.config.context)]]
    with paddle.no_grad(), torch.no_grad():
        own, single = ours(paddle.to_tensor(ids)).numpy()[0], theirs(torch.tensor(ids)).logits.numpy()[0]
        theirs.set_attn_implementation("eager")
        eager = theirs(torch.tensor(ids)).logits.numpy()[0]
        double = theirs.double()(torch.tensor(ids)).logits.numpy()[0]
    apart = abs(own - single).max(1)
    print(
        f"logits of {len(apart)} tokens differ by up to {apart.max():.1e}, and by over 1e-3 at {(apart > 1e-3).sum()}; "
        f"from float64, ours are {abs(own - double).max():.1e} and PyTorch's {abs(single - double).max():.1e}; "
        f"transformers' two forms of attention differ by {abs(single - eager).max():.1e}",
        flush=True,
    )
    return float(apart.max())


def torch_validation(model: torch.nn.Module, examples: llm.Examples) -> float:
    """One example at a time, so that padding and batching have no part in it."""
    total = count = 0.0
    with torch.no_grad():
        for index in range(len(examples)):
            ids, labels = map(torch.tensor, examples[index])
            total += float(torch.nn.functional.cross_entropy(model(ids[None]).logits[0], labels, reduction="sum"))
            count += int((labels >= 0).sum())
    return total / count


def torch_losses(name: str, data: Path, steps: int, batch_size: int, context: int, rate: float) -> list[float]:
    """In the example's order: validation, each step, and validation again."""
    training, validation = llm.read_examples(data, llm.Tokenizer.from_pretrained(name), context).split()
    batches, warmup = llm.Batches(training, batch_size), steps // 10
    model, optimizer, step = finetune_torch.trainer(name, rate, WEIGHT_DECAY)
    losses = [torch_validation(model, validation)]
    for index, batch in zip(range(steps), batches.over(range(steps)), strict=False):
        cosine = (1 + math.cos(math.pi * (index - warmup) / (steps - warmup))) / 2
        for group in optimizer.param_groups:
            group["lr"] = rate * ((index + 1) / (warmup + 1) if index < warmup else 0.1 + 0.9 * cosine)
        losses.append(float(step(*(torch.tensor(field.numpy()) for field in batch))))
    return [*losses, torch_validation(model, validation)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--config", type=Path, action="append", default=[], help="also run this layout; repeatable")
    parser.add_argument("--data", type=Path, help="by default, part of Python's manual")
    parser.add_argument("--logits", type=int, nargs="*", default=[128, 512], help="lengths to compare logits at")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--context", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--tolerance", type=float, default=1e-3, help="a larger difference gives a status of 1")
    args = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    transformers.logging.disable_progress_bar()
    settings = args.steps, args.batch_size, args.context, args.learning_rate
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if (data := args.data) is None:
            (data := folder / "manual.txt").write_text(topics["specialnames"][:12000], "utf-8")
        errors = [logits_difference(args.model, length) for length in args.logits]
        expected = torch_losses(args.model, data, *settings)
        print(f"PyTorch: validation loss {expected[0]:.5f} before and {expected[-1]:.5f} after", flush=True)
        for config in None, *args.config:
            launch = ["-m", "paddle_dist.cli", "launch", "--config", str(in_float32(config, folder))] if config else []
            export = folder / "export"
            command = [sys.executable, *launch, str(EXAMPLE), args.model, str(data), f"--output={export}"]
            output = subprocess.check_output([*command, *options(*settings), "--sample-tokens=8"], text=True)
            losses = losses_in(output)
            differences = abs(np.subtract(losses, expected))
            _, validation = llm.read_examples(data, llm.Tokenizer.from_pretrained(export), args.context).split()
            exported = torch_validation(transformers.AutoModelForCausalLM.from_pretrained(export), validation)
            errors += [differences.max(), abs(exported - losses[-1])]
            print(
                f"{config or 'one process'}: losses differ by up to {differences[1:-1].max():.1e} in training, "
                f"{differences[[0, -1]].max():.1e} in validation, and {errors[-1]:.1e} from the export's in PyTorch",
                flush=True,
            )
    sys.exit(not np.max(errors) <= args.tolerance)


if __name__ == "__main__":
    main()
