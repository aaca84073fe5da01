"""What the methods on pretrained models share: one loader, one scorer and one generator."""

from centralized.language.loading import LanguageModel

__all__ = ["LanguageModel"]
