"""What the recipes on pretrained models share: their keys, their model, and parts that resume."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from centralized.language import LanguageModel
from centralized.language.loading import fingerprint
from fedlab.composing.recipes import RecipeConfig
from fedlab.config.schema import Count, Section
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Recipe
from fedlab.jobs.recipes.work import Tell, Work
from fedlab.models.hub import Source
from fedlab.support.errors import InputError, RunError

Name = TypeVar("Name")
Result = TypeVar("Result")
SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class ModelKeys(Section):
    source: Source = SMALL_CHAT_MODEL


class VisionKeys(ModelKeys):
    source: Source = "HuggingFaceTB/SmolVLM-256M-Instruct"


class ServedKeys(ModelKeys):
    server: str | None = None
    requests: Count = 8


class PretrainedKeys(RecipeConfig):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"


def source_of(config: Any) -> str:
    if not config.model.source:
        raise InputError("model.source should name a model or its folder.")
    return config.model.source


def load_model(config: Any, source: Any = None) -> LanguageModel:
    return LanguageModel(source or source_of(config), device=config.device, dtype=config.dtype)


@contextmanager
def first_request() -> Iterator[None]:
    """Report a server's failure as bad input, since no work has begun yet."""
    try:
        yield
    except RunError as error:
        raise InputError(str(error)) from None


def chunks(items: Sequence[Result], size: int) -> dict[int, Sequence[Result]]:
    return {start: items[start : start + size] for start in range(0, len(items), size)}


class PretrainedRecipe(Recipe):
    @cached_property
    def model(self) -> Any:
        with noting_warnings(self.notes):
            return load_model(self.config)

    def parts(
        self, work: Work, stage: str, jobs: Mapping[Name, Callable[[], Result]], tell: Tell = None
    ) -> dict[Name, Result]:
        """Run jobs in this process, which holds the model. Parts from other weights are redone."""
        if getattr(self.config.model, "server", None):
            return work.parts_waiting(stage, jobs, self.config.model.requests, tell)
        mark = fingerprint(self.model.model)
        marked = {(mark, name): job for name, job in jobs.items()}
        done = work.parts_here(stage, marked, lambda name, found: tell and tell(name[1], found))
        return {name: result for (_, name), result in done.items()}

    def each(
        self,
        work: Work,
        stage: str,
        job: Callable[[Any], Result],
        items: Mapping[Name, Any],
        tell: Tell = None,
    ) -> dict[Name, Result]:
        return self.parts(
            work, stage, {name: partial(job, item) for name, item in items.items()}, tell
        )
