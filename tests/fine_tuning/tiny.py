"""Tiny random models in folders, and tables of texts for them."""

import csv
from pathlib import Path

import numpy as np
import torch
import transformers

from experiments.claims.tiny_models import byte_tokenizer, text_config
from fedlab.models.hub import bars_on_a_terminal_only

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
LABELLED = ("data.text=text", "data.label=topic")
PROMPTED = ("data.prompt=text", "data.completion=topic")
UNLABELLED = ("data.text=text",)


def model(architecture="llama", seed=0, name=None, template=TEMPLATE, pad="</s>"):
    """Return the keys that name it. Its layers are not square."""
    folder, sizes = name or architecture, {"num_hidden_layers": 1, "initializer_range": 0.1}
    torch.manual_seed(seed)
    if architecture == "vit":
        shapes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
        config = transformers.ViTConfig(**sizes, **shapes, image_size=16, patch_size=8)
        built = transformers.AutoModel.from_config(config, add_pooling_layer=False)
        helper = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    else:
        is_encoder = "bert" in architecture
        loader = (
            transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
        )
        sizes |= {"hidden_dim": 24} if architecture == "distilbert" else {}
        built, helper = loader.from_config(text_config(architecture, **sizes)), byte_tokenizer()
        helper.chat_template, helper.pad_token = template, pad
    with bars_on_a_terminal_only():
        built.save_pretrained(folder)
    helper.save_pretrained(folder)
    return "model=pretrained", f"model.source={folder}", "model.lora=2"


def rows(count, seed=0, sites=3):
    """Texts of very different lengths, whose letters tell their topic."""
    rng, found = np.random.default_rng(seed), []
    for row in range(count):
        topic = ("low", "high up")[rng.integers(2)]
        letters = list("abcde" if topic == "low" else "vwxyz")
        words = ("".join(rng.choice(letters, 4)) for _ in range(rng.integers(2, 14)))
        found.append({"text": " ".join(words), "topic": topic, "site": f"s{row % sites}"})
    return found


def write(name, records):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        (writer := csv.DictWriter(file, list(records[0]))).writeheader()
        writer.writerows(records)
    return name


def table(count=24, sites=3):
    train, test = write("train.csv", rows(count, 0, sites)), write("test.csv", rows(9, 1, sites))
    return "data=file", f"data.path={train}", f"data.test_file={test}", "data.client=site"
