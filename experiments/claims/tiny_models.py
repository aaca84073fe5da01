"""Small models with random weights, so that claims about hooks need no download."""

from typing import Any

import torch

from centralized.language import LanguageModel
from fedlab.core import global_rng
from fedlab.models.hub import import_transformers

ARCHITECTURES = ("gpt2", "llama", "gpt_neox")
VISION_ARCHITECTURES = ("llava", "idefics3")
_SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 4}
_SPECIAL = ("<s>", "</s>", "<image>")
VISION_TEMPLATE = (
    "{% for part in messages[0].content %}{{ '<image>,' if part.type == 'image' else part.text }}"
    "{% endfor %}:"
)


def byte_tokenizer() -> Any:
    transformers = import_transformers()
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    symbols = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(symbols)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        extra_special_tokens={"image_token": "<image>"},
    )


def text_config(architecture: str, **changes: Any) -> Any:
    """The weights are large enough for attention to be uneven."""
    sizes = _SIZES | {"intermediate_size": 32, "max_position_embeddings": 1024, "vocab_size": 264}
    if architecture not in ("gpt2", "gpt_neox", "bloom"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 4}
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    return import_transformers().AutoConfig.for_model(
        architecture, **sizes | tokens | {"initializer_range": 0.3} | changes
    )


def language_model(architecture: str, seed: int = 0, **changes: Any) -> LanguageModel:
    config = text_config(architecture, **changes)
    with global_rng.seeded(seed):
        model = import_transformers().AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    return LanguageModel(model.eval(), byte_tokenizer())


def vision_model(architecture: str, seed: int = 0) -> tuple[Any, Any]:
    """A model with 16 tokens for each image, and its processor."""
    transformers, text = import_transformers(), text_config("llama", vocab_size=320)
    eyes = _SIZES | {"intermediate_size": 32, "image_size": 32, "patch_size": 8}
    shared = {"tokenizer": byte_tokenizer(), "chat_template": VISION_TEMPLATE}
    if architecture == "llava":
        sight = {"vision_config": transformers.CLIPVisionConfig(**eyes), "image_token_index": 2}
        processor = transformers.LlavaProcessor(
            transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
            patch_size=8,
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            **shared,
        )
    else:
        sight = {"vision_config": eyes | {"patch_size": 4}, "image_token_id": 2, "pad_token_id": 1}
        size = {"longest_edge": 32}
        images = transformers.Idefics3ImageProcessorPil(size=size, max_image_size=size)
        processor = transformers.Idefics3Processor(images, image_seq_len=16, **shared)
    config = transformers.AutoConfig.for_model(architecture, text_config=text, **sight)
    with global_rng.seeded(seed):
        return transformers.AutoModelForImageTextToText.from_config(config).eval(), processor
