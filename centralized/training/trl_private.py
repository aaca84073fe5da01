"""All that touches the private methods of TRL's trainers. Its version is pinned for this."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import trl

from centralized.training.checkpoints import Checkpoints
from centralized.training.order import batches_of
from fedlab.core import saving

_OPTIMIZER, _KIND = "optimizer.safetensors", "state of an optimizer"


@dataclass
class _Order:
    """The whole training as one epoch. TRL's own order starts over when a later epoch resumes."""

    rows: int
    size: int  # of a batch
    copies: int  # of each row in it
    repeats: int  # of each batch
    length: int
    seed: int

    def __iter__(self) -> Iterator[int]:
        batches = batches_of(self.rows, self.size, self.seed)
        rows = (row for batch in batches for row in batch * self.repeats)
        return islice((row for row in rows for _ in range(self.copies)), self.length)

    def __len__(self) -> int:
        return self.length


class _Ours:
    """No telemetry, and checkpoints that are sealed and hold no pickle."""

    checkpoints: Checkpoints
    history: list[dict[str, float]]

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *_: Any, **__: Any) -> None:
        pass

    def _get_train_sampler(self: Any, dataset: Any) -> _Order:
        args = self.args
        size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        return _Order(len(dataset), size, 1, 1, size * args.max_steps, args.seed)

    def _load_from_checkpoint(self: Any, folder: str, *more: Any) -> None:
        """The trainer's own would pass over all weights that are saved under other names than
        they have in memory, as LLaVA's and those of mixtures of experts are.
        """
        model = self.accelerator.unwrap_model(self.model)
        if hasattr(model, "peft_config") or self.is_deepspeed_enabled or self.is_fsdp_enabled:
            super()._load_from_checkpoint(folder, *more)  # type: ignore[misc]
        else:
            dtype = torch.promote_types(model.dtype, torch.float32)
            saved = type(model).from_pretrained(folder, dtype=dtype, use_safetensors=True)
            model.load_state_dict(saved.state_dict())

    def _save_rng_state(self, *_: Any) -> None:
        """Each step seeds the generators anew."""

    _load_rng_state = _save_rng_state

    def _save_checkpoint(self: Any, model: Any, trial: Any) -> None:
        super()._save_checkpoint(model, trial)  # type: ignore[misc]
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            folder = self.checkpoints.path(self.state.global_step)
            (folder / "training_args.bin").unlink(missing_ok=True)
            self.checkpoints.seal(self.state.global_step, self.history)
        self.accelerator.wait_for_everyone()

    def _save_optimizer_and_scheduler(self: Any, folder: str) -> None:
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:  # sharded, in their own formats
            super()._save_optimizer_and_scheduler(folder)  # type: ignore[misc]
        elif self.args.should_save:
            states = [self.optimizer.state_dict(), self.lr_scheduler.state_dict()]
            saving.save(Path(folder, _OPTIMIZER), _KIND, states)

    def _load_optimizer_and_scheduler(self: Any, folder: str | None) -> None:
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            super()._load_optimizer_and_scheduler(folder)  # type: ignore[misc]
        elif folder:
            optimizer, scheduler = saving.load(Path(folder, _OPTIMIZER), _KIND)
            self.optimizer.load_state_dict(optimizer)
            self.lr_scheduler.load_state_dict(scheduler)


class GRPO(_Ours, trl.GRPOTrainer):  # type: ignore[misc]
    def _get_train_sampler(self, dataset: Any) -> _Order:
        """Each pass is handed a whole batch of generations, of which it uses a slice."""
        args, size = self.args, self.args.generation_batch_size
        length = size * args.gradient_accumulation_steps * args.max_steps
        copies, repeats = self.num_generations, self.num_iterations * args.steps_per_generation
        return _Order(len(dataset), size // copies, copies, repeats, length, args.seed)

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, ids: Any) -> Any:
        told = [row | {"ended": own[-1] in self.eos_token_ids} for row, own in zip(inputs, ids)]
        self._rewards = super()._calculate_rewards(told, prompts, completions, ids)
        return self._rewards

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        for index, reward in enumerate(self.reward_funcs):
            if getattr(reward, "is_advantage", False):  # gets back the mean that TRL took off
                means = self._rewards[:, index].view(-1, self.num_generations).nanmean(1)
                own = means.nan_to_num().repeat_interleave(self.num_generations).split(len(inputs))
                weight = float(self.reward_weights[index])
                batch["advantages"] += weight * own[self.accelerator.process_index]
        return batch


class SFT(_Ours, trl.SFTTrainer):  # type: ignore[misc]
    pass


class DPO(_Ours, trl.DPOTrainer):  # type: ignore[misc]
    pass


TRAINERS: dict[str, Any] = {"GRPO": GRPO, "SFT": SFT, "DPO": DPO}


@contextmanager
def recording_advantages() -> Iterator[list[float]]:
    """Yield a list that gets the advantage of each sample, in the order in which it was paid."""
    found, score = list[float](), GRPO._generate_and_score_completions

    def recorded(trainer: GRPO, inputs: Any) -> Any:
        found.extend((batch := score(trainer, inputs))["advantages"].tolist())
        return batch

    with mock.patch.object(GRPO, "_generate_and_score_completions", recorded):
        yield found


def use_one_device(arguments: Any) -> None:
    """A lone process would spread over all GPUs, and multiply the batch by their number."""
    arguments._n_gpu = min(arguments.n_gpu, 1)


@contextmanager
def lending(model: Any, kind: str) -> Iterator[None]:
    """TRL would load the reference model from the name that `model` once had, and so miss any
    training since. It gets a copy instead. Afterwards `model` has its own `forward` again.
    """
    module = sys.modules[TRAINERS[kind].__bases__[1].__module__]
    own, tags = vars(model).get("forward"), model.model_tags
    twins = mock.Mock(side_effect=lambda *_, **__: _twin(model))
    try:
        with mock.patch.object(module, "create_model_from_path", twins):
            yield
    finally:
        vars(model).pop("forward", None)
        vars(model).pop("_original_forward", None)
        model.model_tags = tags
        if own is not None:
            model.forward = own


def _twin(model: Any) -> Any:
    patched = vars(model).pop("forward", None)  # its closure would call the original
    try:
        return copy.deepcopy(model).eval().requires_grad_(False)
    finally:
        if patched is not None:
            model.forward = patched
