"""Builds the architecture of `model=pretrained` for the run's data."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedlab.config.schema import Config
from fedlab.core.payload import Tensors, under
from fedlab.models.architecture import Architecture
from fedlab.models.backbone import Backbone
from fedlab.models.hub import bars_on_a_terminal_only, from_hub, import_transformers
from fedlab.models.loading import load_weights
from fedlab.models.outputs import OutputForm
from fedlab.models.pretrained import adapters, base, modules
from fedlab.models.pretrained.keys import PretrainedKeys
from fedlab.models.pretrained.tokenizing import Tokenizer
from fedlab.readers.layout import SampleLayout
from fedlab.support import extras
from fedlab.support.errors import InputError, describe
from fedlab.support.images import channels_last

_PASS_TOKENS = {"cpu": 512, "cuda": 8192}


class Pretrained(PretrainedKeys):
    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        extras.require(*["peft"] * bool(self.lora), "transformers")
        is_text, shape = getattr(config.data, "is_text", False), tuple(samples.shape[1:])
        if not is_text:
            _require_images(shape, layout)
        module = self._module(samples, layout, is_text)
        tensors = module.state_dict(keep_vars=True)
        firsts: dict[int, str] = {}
        aliases = {name: firsts.setdefault(id(value), name) for name, value in tensors.items()}
        trained = {n: w.detach() for n, w in module.named_parameters() if w.requires_grad}
        outputs = 1 if layout.is_causal else layout.width
        backbone = Backbone(
            *(self.source, base.digest_of(self.source), adapters.lora_layers(module)),
            *(self.scale, self.lora or [0], module.passes),
            partial(self._files, module, trained, aliases, is_text),
        )
        return Architecture(
            label=self.label,
            module=module,
            input_shape=shape,
            takes_tokens=is_text,
            takes_indices=is_text,
            weights=trained,
            aliases={name: first for name, first in aliases.items() if first in trained},
            trainable=tuple(trained),
            moving=(),
            features=None,
            signature=[],
            min_batch=1,
            has_dropout=False,
            draws_globally=False,
            differentiable=not is_text,
            form=OutputForm((outputs,), outputs, are_rivals=layout.kind == "classes"),
            has_more_outputs=False,
            runs_alone="it is a pretrained model",
            frozen={name: tensors[name] for name in firsts.values() if name not in trained},
            backbone=backbone,
        )

    def image_side(self) -> int:
        return modules.side_of(_image_processor(self.source))

    def _module(self, like: Tensor, layout: SampleLayout, is_text: bool) -> modules.Wrapped:
        device, gains = str(like.device), like.is_cuda and like.dtype == torch.float32
        is_bfloat16 = self.precision == "bfloat16" or (
            self.precision == "auto" and gains and torch.cuda.is_bf16_supported(False)
        )
        if is_bfloat16 and like.dtype != torch.float32:
            raise InputError("model.precision=bfloat16 goes with dtype=float32.")
        dtype = torch.bfloat16 if is_bfloat16 and self.lora else like.dtype
        settings = self.pass_tokens or _PASS_TOKENS[like.device.type], is_bfloat16
        kind = "SequenceClassification" if is_text else "ImageClassification"
        loader = "AutoModelFor" + ("CausalLM" if layout.is_causal else kind)
        base.require_room_for(loader, self.source, dtype, device, bool(self.lora))

        def adapted(model: Any, task: str | None, head: list[str]) -> Any:
            if is_bfloat16 and not like.is_cuda:  # where torch's fused backward pass is slow
                model.set_attn_implementation("eager")
            return (
                adapters.with_adapter(model, self, task, head, like.dtype) if self.lora else model
            )

        if layout.is_causal:
            model = load_weights(loader, self.source, device, dtype)
            _require_causal(self.source, model)
            endings = set(Tokenizer(self).endings)
            return modules.LanguageModel(adapted(model, "CAUSAL_LM", []), *settings, endings)
        model, head = base.load_classifier(loader, self.source, layout.width, device, dtype)
        if not is_text:
            processor = _image_processor(self.source)
            return modules.ImageClassifier(adapted(model, None, head), *settings, processor)
        model.config.get_text_config().pad_token_id = Tokenizer(self).padding
        return modules.TextClassifier(adapted(model, "SEQ_CLS", head), *settings)

    def _files(
        self,
        module: Any,
        initial: Tensors,
        aliases: dict[str, str],
        is_text: bool,
        weights: Tensors,
    ) -> dict[str, bytes]:
        weights = initial | weights
        weights |= {name: weights[first] for name, first in aliases.items() if first in weights}
        inner = under("model", {name.replace(".", "/", 1): w for name, w in weights.items()})
        if self.lora:
            return adapters.adapter_files(module.model, self.scale, inner)
        with tempfile.TemporaryDirectory() as folder, bars_on_a_terminal_only():
            module.model.save_pretrained(folder, state_dict=module.model.state_dict() | inner)
            if is_text:
                from_hub("AutoTokenizer", self.source).save_pretrained(folder)
            return {f.name: f.read_bytes() for f in Path(folder).iterdir() if f.is_file()}


def _require_images(shape: tuple[int, ...], layout: SampleLayout) -> None:
    channels = shape[-1 if channels_last(shape) else 0] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or channels not in (1, 3) or layout.positions:
        raise InputError(
            "model=pretrained takes texts, or grey or colour images with a label each. Name a "
            "table's column of text with data.text, or with data.prompt and data.completion."
        )


def _image_processor(source: str) -> dict[str, Any]:
    """Its settings alone, since most of the processors themselves need torchvision."""
    try:
        return import_transformers().ImageProcessingMixin.get_image_processor_dict(source)[0]
    except OSError as error:
        raise InputError(f"Cannot read how {source} takes images: {describe(error)}") from error


@torch.no_grad()
def _require_causal(source: str, model: Any) -> None:
    """An encoder such as BERT loads as a language model too, and would read the answer."""
    ids = torch.tensor([[5, 5, 5, 5], [5, 6, 7, 8]], device=model.device)
    one, other = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[:, 0].float()
    if not one.allclose(other, rtol=2 * torch.finfo(model.dtype).eps, atol=1e-4):
        raise InputError(
            f"{source} reads later tokens, as an encoder does. Writing text needs a causal model, "
            "such as GPT-2. To classify texts, set data.label."
        )
