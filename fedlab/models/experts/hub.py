"""Loads from Hugging Face by name or folder, without pickle or remote code."""

from typing import Any

from fedlab.errors import InputError, describe


def from_hub(loader: str, source: str, **options: Any) -> Any:
    """`transformers.<loader>.from_pretrained(source)`, with its failures as bad input."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            "A pretrained model needs transformers. In the clone: pip install -e '.[language]'"
        ) from None
    try:
        return getattr(transformers, loader).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except Exception as error:
        raise InputError(f"Cannot load model.source={source}: {describe(error)}") from error
