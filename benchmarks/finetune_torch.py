"""Fine-tuning with transformers on eager PyTorch: what examples/finetune.py is compared with."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

DROPOUTS = "attn_pdrop", "embd_pdrop", "resid_pdrop", "attention_dropout"


def trainer(
    name: str, learning_rate: float, weight_decay: float, device: str = "cpu", bfloat16: bool = False
) -> tuple[Any, torch.optim.Optimizer, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]:
    """The model without dropout, its optimizer, and `step(ids, labels)`. A label is the token after its id."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    config.update({key: 0.0 for key in DROPOUTS if hasattr(config, key)})
    if getattr(config, "activation_function", None) == "gelu_new":
        config.update({"activation_function": "gelu_pytorch_tanh"})  # The same function, in one kernel.
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, config=config, dtype=torch.float32)
    model.to(device).train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)

    def step(ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(torch.device(device).type, torch.bfloat16, bfloat16):
            logits = model(ids, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return model, optimizer, step
