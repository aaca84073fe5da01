"""A copy of the policy's backbone, with a head that predicts the return."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from centralized.disppo.episodes import Episodes, prompt_tokens
from centralized.language.loading import evaluating
from centralized.training.policy import Policy
from fedlab.core import saving
from fedlab.models.chat import Prompt
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError

_KIND = "critic of DisPPO"


class Critic(nn.Module):
    """It has `outputs` quantiles, or one value, and starts at 0. Their mean is V.

    With `chat`, a prompt that is a text first gets the model's format, as in its training.
    """

    def __init__(self, policy: Policy, outputs: int, chat: bool) -> None:
        super().__init__()
        self.policy, self.chat, model = policy, chat, policy.model
        if model.base_model is model:
            raise InputError(f"{type(model).__name__} has no backbone that a critic could copy.")
        self.backbone: Any = copy.deepcopy(model.base_model).eval()
        width = model.get_output_embeddings().weight.shape[1]
        self.head: Any = nn.utils.skip_init(nn.Linear, width, outputs, device=model.device)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)

    def forward(self, episodes: Episodes) -> Tensor:
        """[tokens, outputs], of the state before each token."""
        inputs, states = episodes.inputs(device := self.head.weight.device)
        hidden = self.backbone(**inputs).last_hidden_state[states]
        with torch.autocast(device.type, enabled=False):  # bfloat16 would round V to 1 in 256
            return self.head(hidden.float())

    def return_quantiles(self, prompt: Prompt, completion: str | Sequence[int] = "") -> Tensor:
        """[1 + tokens, N], sorted. Row t is the return after t tokens, and row 0 the prompt's.

        `prompt` is as in training, with any instruction. `completion` is a text, or its tokens.
        """
        policy = self.policy
        (before,) = prompt_tokens(
            policy, [{"prompt": policy.prompt(prompt) if self.chat else prompt}]
        )
        if not before:
            raise InputError("The prompt is empty.")
        is_text = isinstance(completion, str)
        encode = policy.tokenizer.encode
        tokens = encode(completion, add_special_tokens=False) if is_text else list(completion)
        require_room(policy.model, len(before) + len(tokens), "The prompt with its completion")
        with evaluating(self):
            found = self(Episodes([before], [[*tokens, 0]])).sort().values.cpu()
        if tokens and tokens[-1] in policy.endings:
            found[-1] = 0  # nothing follows the end
        return found

    def save(self, path: saving.File) -> None:
        saving.save(path, _KIND, {"chat": self.chat, "weights": self.state_dict()})

    @classmethod
    def load(cls, path: saving.File, model: Any) -> "Critic":
        """`model` gives the architecture and the tokenizer: the trained one, or its start."""
        saved = saving.load(path, _KIND)
        critic = cls(Policy.of(model), len(saved["weights"]["head.bias"]), saved["chat"])
        try:
            critic.load_state_dict(saved["weights"], assign=True)  # in the types it was saved in
        except RuntimeError:
            raise InputError(f"{path} is the critic of a model of another shape.") from None
        return critic.to(critic.policy.model.device)
