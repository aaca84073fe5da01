"""A small GPT-2 with random weights, whose tokens are a planted task's words."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from centralized.training import Policy
from fedlab.core import global_rng
from fedlab.models.hub import import_transformers

_SPECIAL = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<unknown>"}
_TURN = "<answer>"
_TEMPLATE = (
    "{% for m in messages %}{{ m.content }} {{ '<answer>' if m.role == 'user' else '<end>' }} "
    "{% endfor %}"
)


def word_tokenizer(words: Sequence[str]) -> Any:
    """Texts are split at spaces."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    symbols = dict.fromkeys([*_SPECIAL.values(), _TURN, *words])
    inner = Tokenizer(models.WordLevel({s: n for n, s in enumerate(symbols)}, "<unknown>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=_TEMPLATE, **_SPECIAL
    )


def word_policy(
    words: Sequence[str], width: int, seed: int, context: int = 32, **more: Any
) -> Policy:
    """Two layers, without dropout. It stays on the CPU, where so small a model is quickest."""
    transformers, tokenizer = import_transformers(), word_tokenizer(words)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=context,
        n_embd=width,
        n_layer=2,
        n_head=4,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id),
        pad_token_id=tokenizer.pad_token_id,
        **more,
    )
    with global_rng.seeded(seed):
        policy = Policy(transformers.GPT2LMHeadModel(config).eval(), tokenizer)
    policy.on_cpu = True
    return policy


def pretrain(
    policy: Policy,
    draw: Callable[[np.random.Generator], Sequence[tuple[str, str]]],
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> None:
    """Each step imitates fresh questions and answers from `draw`. The rate falls to zero."""
    model, vocabulary = policy.model, policy.tokenizer.get_vocab()
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0, fused=True)
    for step in range(steps):
        texts = [f"{question} {_TURN} {answer} <end>".split() for question, answer in draw(rng)]
        width = max(map(len, texts))
        padded = [text + ["<pad>"] * (width - len(text)) for text in texts]
        tokens = torch.tensor([[vocabulary[word] for word in text] for text in padded])
        is_answer = (tokens[:, :-1] == vocabulary[_TURN]).cumsum(1).bool()
        is_answer &= tokens[:, 1:] != vocabulary["<pad>"]
        mask = torch.ones_like(tokens[:, :-1])  # no token reads the padding, which follows it
        logits = model(tokens[:, :-1], attention_mask=mask, use_cache=False).logits
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits[is_answer], tokens[:, 1:][is_answer]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimizer.step()
    optimizer.zero_grad()
