"""One training on a trainer of TRL's: its arguments, its log, its resume and its saved model."""

import dataclasses
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import datasets
import torch
import transformers
import trl

from centralized.language.loading import fingerprint
from centralized.training import trl_private, weights
from centralized.training.checkpoints import Checkpoints, described, digest
from centralized.training.policy import Policy, masks_trusted, without_message
from centralized.training.progress import Progress
from centralized.training.settings import Settings, Trained, require_vllm
from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.chat import Row
from fedlab.models.hub import bars_on_a_terminal_only
from fedlab.runs.history import History
from fedlab.support.errors import InputError, RunError, describe, suggest

_SETTINGS = {
    "output_dir": "out",
    "max_steps": "steps",
    "num_train_epochs": "steps",
    "per_device_train_batch_size": "batch_size",
    "gradient_accumulation_steps": "prompts",
    "num_generations": "group_size",
    "max_completion_length": "max_tokens",
    "save_steps": "save_every",
    "save_strategy": "save_every",
    "save_total_limit": "save_every",
    "shuffle_dataset": None,
    "use_adaptive_entropy": None,  # no checkpoint holds the state of these two
    "sync_ref_model": None,
    "logging_steps": None,
    "logging_strategy": None,
}


@dataclasses.dataclass
class Job:
    policy: Policy
    rows: Sequence[Row]
    out: Any
    settings: Settings
    options: Mapping[str, Any]
    rewards: Any = None

    def run(self, kind: str, sequences: int, own: Mapping[str, Any], **extra: Any) -> Trained:
        """Train on `sequences` a step. `own` goes to TRL's config, and `extra` to its trainer."""
        policy, settings = self.policy, self.settings
        checkpoints = Checkpoints(self.out, self._origin(kind))
        done, history = checkpoints.latest(settings.steps)
        with ExitStack() as stack:
            stack.enter_context(global_rng.seeded(settings.seed))
            stack.enter_context(_quietly())
            arguments = self._arguments(kind, checkpoints, sequences, own)
            stack.enter_context(trl_private.lending(policy.model, kind))
            restoring = stack.enter_context(ExitStack())
            restoring.enter_context(_keeping_settings(policy.model))
            stack.enter_context(weights.counting_positions(policy.model))
            weights.prepare(policy, settings.lora)
            if settings.lora:
                extra["peft_config"] = weights.lora_config(settings.lora, policy.model)
            trainer = trl_private.TRAINERS[kind](
                policy.model,
                args=arguments,
                train_dataset=_dataset(self.rows),
                processing_class=policy.processor,
                **extra,
            )
            trainer.checkpoints, trainer.history = checkpoints, history
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.accelerator.wait_for_everyone()  # all have seen the folder as it was
            file = None
            if trainer.accelerator.is_main_process:
                checkpoints.folder.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(History(checkpoints.folder, history))
            trainer.add_callback(_Steps(settings, history, file, checkpoints.folder.name))
            try:
                trainer.train(resume_from_checkpoint=str(checkpoints.path(done)) if done else None)
            except ValueError as error:
                if "Unknown loss type" not in str(error):  # which TRL finds only in the first step
                    raise
                raise InputError(f"TRL refuses these settings: {error}") from None
            restoring.close()
            self._save(trainer, checkpoints)
        return Trained(policy, history, checkpoints.folder / "model")

    def _origin(self, kind: str) -> dict[str, Any]:
        # With a constant learning rate, a longer training begins as the shorter one did.
        free = {"save_every", *["steps"] * ("lr_scheduler_type" not in self.options)}
        return self.settings.model_dump(exclude=free) | {
            "trainer": kind,
            "model": fingerprint(self.policy.model),
            "data": digest(self.rows),
            "rewards": self.rewards,
            "options": described(self.options),
        }

    def _arguments(
        self, kind: str, checkpoints: Checkpoints, sequences: int, own: Mapping[str, Any]
    ) -> Any:
        settings, config = self.settings, getattr(trl, f"{kind}Config")
        share, left = divmod(sequences, processes := int(os.environ.get("WORLD_SIZE", 1)))
        if left:
            raise InputError(f"{processes} processes cannot share a step's {sequences} sequences.")
        if processes == 1 and (gpu := self.policy.only_gpu):
            raise InputError(
                f"TRL would move the model from cuda:{gpu} to the first GPU. Start Python with "
                f"CUDA_VISIBLE_DEVICES={gpu}, and load the model onto cuda."
            )
        size = max(n for n in range(1, settings.batch_size + 1) if share % n == 0)
        fields = {field.name for field in dataclasses.fields(config)}
        for name in self.options:
            if name not in fields:
                raise InputError(f"{kind}Config has no field {name}.{suggest(name, fields)}")
            if name in _SETTINGS or name in type(settings).model_fields:
                ours = _SETTINGS.get(name, name)
                raise InputError(f"{name} cannot be set here." + f" Set {ours}." * bool(ours))
        shared = {
            "output_dir": str(checkpoints.folder),
            "max_steps": settings.steps,
            "per_device_train_batch_size": size,
            "gradient_accumulation_steps": share // size,
            "learning_rate": settings.learning_rate,
            "lr_scheduler_type": "constant" + "_with_warmup" * ("warmup_steps" in self.options),
            "save_steps": settings.save_every or settings.steps,
            "seed": settings.seed % 2**32,
            "use_cpu": self.policy.on_cpu,
            "ddp_backend": "gloo" if self.policy.on_cpu and processes > 1 else None,
            "bf16": weights.uses_bfloat16(self.policy),
            "activation_checkpointing": not self.policy.on_cpu,
            "dataloader_pin_memory": not self.policy.on_cpu,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "disable_tqdm": True,
            "report_to": [],
        }
        try:
            arguments = config(**{**shared, **own, **self.options})
        except ValueError as error:
            raise InputError(f"TRL refuses these settings: {describe(error)}") from error
        if kind == "GRPO":
            _require_whole_generations(arguments)
            if arguments.use_vllm:
                require_vllm("use_vllm")
        trl_private.use_one_device(arguments)
        return arguments

    def _save(self, trainer: Any, checkpoints: Checkpoints) -> None:
        policy, accelerator = self.policy, trainer.accelerator
        policy.model = accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:  # all processes hold a part
            trainer.save_model(str(checkpoints.folder / "model"))
            return
        if self.settings.lora:
            if accelerator.is_main_process:
                weights.save_adapter(policy.model, checkpoints.folder)
            policy.model = weights.merged(policy.model)
        if accelerator.is_main_process:
            weights.save_model(policy, checkpoints.folder)
        accelerator.wait_for_everyone()


class _Steps(transformers.TrainerCallback):  # type: ignore[misc]
    """Seeds each step, so that a resume changes no bit, and records its metrics."""

    def __init__(
        self, settings: Settings, rows: list[dict[str, float]], file: History | None, name: str
    ) -> None:
        self._settings, self._rows, self._file = settings, rows, file
        self._progress, self._clock = Progress(name, settings.steps), time.perf_counter()

    def on_step_begin(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        stream = Stream.of(self._settings.seed, state.global_step).child(arguments.process_index)
        torch.manual_seed(stream.seed())

    def on_log(self, _: Any, state: Any, *__: Any, logs: dict[str, Any], **___: Any) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(logs["loss"] + logs.get("grad_norm", 0)):
            raise RunError(f"Training diverged in step {state.global_step}. Lower learning_rate.")
        before, self._clock = self._clock, time.perf_counter()
        logs.pop("epoch", None)  # the whole training is one
        numbers = {k: v for k, v in logs.items() if isinstance(v, int | float) and math.isfinite(v)}
        self._rows.append({"round": state.global_step, "seconds": self._clock - before} | numbers)
        if self._file:
            self._file.append(self._rows[-1])
            self._progress.show(self._rows[-1])


def _require_whole_generations(arguments: Any) -> None:
    """Raise if a checkpoint would fall between steps that share samples, since it stores none."""
    passes = arguments.steps_per_generation * arguments.num_iterations
    cycle = passes // math.gcd(passes, arguments.gradient_accumulation_steps)
    if arguments.max_steps % cycle or arguments.save_steps % cycle:
        raise InputError(
            f"These settings sample once in {cycle} steps, so steps and save_every should be "
            f"multiples of {cycle}."
        )


def _dataset(rows: Sequence[Row]) -> Any:
    """Wrap the rows for TRL. Images stay objects, or Arrow would decode them at each use."""
    if "image" not in rows[0]:
        return datasets.Dataset.from_list([dict(row) for row in rows])
    table = datasets.Dataset.from_dict({name: range(len(rows)) for name in rows[0]})
    return table.with_transform(
        lambda batch: {name: [rows[n][name] for n in batch[name]] for name in batch}
    )


@contextmanager
def _keeping_settings(model: Any) -> Iterator[None]:
    """Hide the checkpoint's sampling settings during training, and restore its config after.

    The trainer would sample with the checkpoint's min-p and the like, while its loss assumes none.
    It also turns the key-value cache off in the config, which would then be saved.
    """
    cache, recomputes = vars(model.config).get("use_cache"), model.is_activation_checkpointing
    own, names = model.generation_config, ("bos_token_id", "eos_token_id", "pad_token_id")
    model.generation_config = transformers.GenerationConfig(**{n: getattr(own, n) for n in names})
    try:
        yield
    finally:
        own.eos_token_id = model.generation_config.eos_token_id  # with the template's end of turn
        model.generation_config = own
        vars(model.config).pop("use_cache", None)
        if cache is not None:
            model.config.use_cache = cache
        if model.is_activation_checkpointing and not recomputes:
            model.activation_checkpointing_disable()


@contextmanager
def _quietly() -> Iterator[None]:
    hidden = not (datasets.are_progress_bars_disabled() or sys.stderr.isatty())
    if hidden:
        datasets.disable_progress_bars()
    try:
        aligned = without_message("transformers.trainer_utils", "has new PAD/BOS/EOS tokens")
        with bars_on_a_terminal_only(), masks_trusted(), aligned:
            yield
    finally:
        if hidden:
            datasets.enable_progress_bars()
