"""A small LLaVA that has learnt to read the planted scenes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from centralized.defacto.responses import UNKNOWN, write_response
from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE, RANDOM
from centralized.training import Policy
from experiments.recipes.defacto.scenes import (
    CELL,
    CELLS,
    COLOURS,
    PRESENTATION,
    QUESTIONS,
    SIDE,
    Scenes,
)
from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.hub import import_transformers

MAX_TOKENS = 6  # of a whole response
PRETRAINING = 700  # steps
_SPECIAL = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<other>"}
_IMAGE, _TURN, _ASKED = "<image>", "<turn>", "<asked>"
# The question comes first, so that the token of each cell can read it.
_TEMPLATE = (
    "{% for m in messages %}{% for part in m.content | reverse %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "{{ '<turn>' if m.role == 'user' else '<end>' }}{% endfor %}"
)
_TAGS = ["<bbox>", "</bbox><think></think><answer>", "</answer>"]
_WIDTH, _BATCH, _RATE, _UNSCORED = 48, 32, 2e-3, -100


def new_policy(seed: int) -> Policy:
    """One layer of vision and two of text, with random weights and a token for each cell."""
    transformers, tokenizer = import_transformers(), _tokenizer()
    sizes = {"hidden_size": _WIDTH, "intermediate_size": 2 * _WIDTH, "num_attention_heads": 4}
    vision_options = {"vision_feature_select_strategy": "default"}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(
            **sizes, num_hidden_layers=1, image_size=SIDE, patch_size=CELL
        ),
        text_config=transformers.LlamaConfig(
            **sizes,
            num_hidden_layers=2,
            vocab_size=len(tokenizer),
            max_position_embeddings=512,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        ),
        image_token_index=tokenizer.convert_tokens_to_ids(_IMAGE),
        vision_feature_layer=-1,
        **vision_options,
    )
    image_processor = transformers.CLIPImageProcessorPil(
        do_resize=False, do_center_crop=False, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    processor = transformers.LlavaProcessor(
        image_processor,
        tokenizer,
        CELL,
        chat_template=_TEMPLATE,
        num_additional_image_tokens=1,
        **vision_options,
    )
    with global_rng.seeded(seed):
        model = transformers.LlavaForConditionalGeneration(config).eval()
        for module in model.modules():  # at the usual 0.02, a cell's place is lost in its pixels
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.3)
            elif isinstance(module, nn.Linear | nn.Conv2d):
                module.reset_parameters()
    PRESENTATION.record_in(model)
    policy = Policy(model, processor, vision=True)
    policy.on_cpu = True
    return policy


def start(seed: int, steps: int = PRETRAINING) -> Policy:
    """Stands in for a pretrained model. It reads the scenes and has never seen a mask. Asked for a
    texture that is absent it makes up a box, and it abstains by chance, whatever it sees.
    """
    return taught(seed, [POSITIVE], steps, absent=0.25, doubt=0.3)


def taught(
    seed: int,
    variants: Sequence[str],
    steps: int = PRETRAINING,
    absent: float = 0,
    doubt: float = 0,
) -> Policy:
    """Train a policy from random weights to imitate the wanted responses to fresh scenes."""
    policy, rng = new_policy(seed), Stream.of(seed).child("imitation").generator()
    model, encode, cells = policy.model, policy.tokenizer.encode, np.arange(len(CELLS))
    prompts = torch.tensor([encode(text + _IMAGE * len(CELLS) + _TURN) for text in QUESTIONS])
    texts = [write_response([cell], colour) for cell in CELLS for colour in COLOURS]
    wanted = torch.tensor([encode(f"{t}<end>") for t in (*texts, write_response([], UNKNOWN))])
    optimizer = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=0, fused=True)
    for step in range(steps):
        scenes, kinds = Scenes.draw(_BATCH, rng, absent=absent), rng.choice(variants, _BATCH)
        is_asked = scenes.textures == scenes.asked[:, None]
        cited = (is_asked + rng.random(is_asked.shape)).argmax(1)
        beside = (cited + rng.integers(1, len(CELLS), _BATCH)) % len(CELLS)
        hidden = np.select([kinds == COUNTERFACTUAL, kinds == RANDOM], [cited, beside], -1)
        abstains = (kinds == COUNTERFACTUAL) | (rng.random(_BATCH) < doubt)
        responses = len(COLOURS) * cited + scenes.colours[range(_BATCH), cited]
        targets = wanted[np.where(abstains, -1, responses)]
        logits = model(
            input_ids=torch.cat([prompts[scenes.asked], targets[:, :-1]], 1),
            pixel_values=torch.from_numpy(scenes.masked(hidden)).permute(0, 3, 1, 2) / 127.5 - 1,
            use_cache=False,
        ).logits.transpose(1, 2)
        # Without these captions of the cells, most seeds never find the one that is asked about.
        captions = prompts[:, 0][scenes.textures]
        captions[is_asked] = policy.tokenizer.convert_tokens_to_ids(_ASKED)
        captions[hidden[:, None] == cells] = _UNSCORED
        loss = nn.functional.cross_entropy(logits[..., -MAX_TOKENS:], targets)
        loss = loss + nn.functional.cross_entropy(logits[..., 1 + cells], captions)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = _RATE * min(1, (step + 1) / 20, 4 * (1 - step / steps))
        optimizer.step()
    optimizer.zero_grad()
    return policy


def _tokenizer() -> Any:
    """A question, a list of one box and a colour are a token each."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    boxes = [re.split("</?bbox>", write_response([cell], ""))[1] for cell in CELLS]
    pieces = [_TURN, _ASKED, *_TAGS, *QUESTIONS, *boxes, *COLOURS, UNKNOWN]
    symbols = [*_SPECIAL.values(), _IMAGE, *pieces]
    inner = Tokenizer(models.WordLevel({s: n for n, s in enumerate(symbols)}, "<other>"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(map(re.escape, pieces))), "isolated")
    inner.decoder = decoders.Fuse()
    return import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=inner, extra_special_tokens={"image_token": _IMAGE}, **_SPECIAL
    )
