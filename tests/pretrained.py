"""Tiny models with random weights, as objects and as folders, and a server that mimics vLLM."""

import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

from centralized.keyvt import VisionModel
from experiments.claims import tiny_models
from fedlab.models.hub import bars_on_a_terminal_only

ARCHITECTURES = (*tiny_models.ARCHITECTURES, "qwen3")
language_model = cache(tiny_models.language_model)


@cache
def vision_model(architecture):
    if architecture in tiny_models.VISION_ARCHITECTURES:
        return VisionModel(*tiny_models.vision_model(architecture))
    import transformers

    tokenizer, marks = tiny_models.byte_tokenizer(), ["<v>", "<|video_pad|>"]
    tokenizer.add_special_tokens({"additional_special_tokens": marks})
    build = _qwen if architecture == "qwen2_5_vl" else _onevision
    kind, eyes, options, config = build(transformers, *tokenizer.convert_tokens_to_ids(marks))
    # These would ask for a processor of videos, which needs torchvision.
    kind = type("ImagesOnly", (kind,), {"check_argument_for_proper_class": lambda *_: None})
    template = tiny_models.VISION_TEMPLATE.replace("<image>", "<v><image>")
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    return VisionModel(model, kind(eyes, tokenizer, None, chat_template=template, **options))


def _qwen(transformers, start, video):
    """It has three axes of positions."""
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    text = tiny_models.text_config("qwen2_5_vl_text", hidden_size=32, rope_parameters=rope)
    text.head_dim = 8
    eyes = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=eyes | {"out_hidden_size": 32},
        image_token_id=2,
        video_token_id=video,
        vision_start_token_id=start,
    )
    return transformers.Qwen2VLProcessor, transformers.Qwen2VLImageProcessorPil(), {}, config


def _onevision(transformers, _, video):
    """It cuts a lone image into tiles."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tiles, size = {"image_grid_pinpoints": [[32, 32], [64, 64]]}, {"height": 32, "width": 32}
    config = transformers.LlavaOnevisionConfig(
        text_config=tiny_models.text_config("qwen2"),
        vision_config=transformers.SiglipVisionConfig(**sizes, image_size=32, patch_size=8),
        image_token_index=2,
        video_token_index=video,
        **tiles,
    )
    options = {"num_image_tokens": 16, "vision_feature_select_strategy": "full"}
    eyes = transformers.LlavaOnevisionImageProcessorPil(size=size, **tiles)
    return transformers.LlavaOnevisionProcessor, eyes, options, config


def folder_of(model, name="tiny"):
    with bars_on_a_terminal_only():
        model.model.save_pretrained(name)
    (getattr(model, "processor", None) or model.tokenizer).save_pretrained(name)
    return name


def log_probs(model, tokens):
    """Of each token but the first, from one plain pass."""
    ids = torch.tensor(tokens)
    with torch.no_grad():
        return model.model(ids[None]).logits[0, :-1].log_softmax(1)[range(len(ids) - 1), ids[1:]]


def hooks_on(model):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.model.modules())


@contextmanager
def server(reply, seen=None):
    """Yields its address and the requests. `reply(body)` gives a status, an object and perhaps
    headers, or None to drop the connection.
    """
    requests, seen = [], [] if seen is None else seen  # `seen` gets their headers

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"route": self.path, "key": self.headers["Authorization"]})
            seen.append(dict(self.headers))
            if (answer := reply(body)) is None:
                return
            status, content, *headers = answer
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}/v1", requests
        finally:
            running.shutdown()


def solver(body):
    """Two steps of 10 tokens. The second says 7 for one seed in four, and else 1,234."""
    is_last, tokens = body["prompt"].endswith("\nStep"), min(10, body["max_tokens"])
    text = rf" 2: \boxed{{{'1,234' if body.get('seed', 0) % 4 else 7}}}" if is_last else " Add."
    choice = {
        "text": text,
        "finish_reason": "stop" if tokens == 10 else "length",
        "stop_reason": None if is_last else "\nStep",
        "logprobs": {"token_logprobs": [-0.5] * tokens},
    }
    return 200, {"choices": [choice], "usage": {"completion_tokens": tokens}}
