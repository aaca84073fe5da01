"""Loads DETR without timm and torchvision. Its checkpoints name a ResNet of timm's, which is
transformers' own under other names.
"""

import os
from importlib.util import find_spec
from typing import Any

from fedlab.models.hub import from_hub, import_transformers
from fedlab.models.loading import load_weights
from fedlab.support.errors import InputError

DETECTION = "AutoModelForObjectDetection"
_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_PARTS = {"convolution": ("conv", 0), "normalization": ("bn", 1)}


def without_timm(source: Any, device: Any) -> Any:
    """None for any other model, and where timm is installed."""
    if not isinstance(source, str | os.PathLike) or find_spec("timm"):
        return None
    config = from_hub("AutoConfig", os.fspath(source))
    backbone = getattr(config, "backbone_config", None)
    depths = _DEPTHS.get(getattr(backbone, "backbone", ""))
    if config.model_type != "detr" or config.dilation or not depths:
        return None
    config.backbone_config = import_transformers().ResNetConfig(
        depths=depths, out_features=["stage4"]
    )
    logging = import_transformers().logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()  # it would list the unused counters of batches
    try:
        return load_weights(DETECTION, source, device, config=config, key_mapping=_renames())
    except InputError as error:
        raise InputError(f"{error} Installing timm may help.") from None
    finally:
        logging.set_verbosity(level)


def _renames() -> dict[str, str]:
    names = {}
    for part, (short, place) in _PARTS.items():
        names[rf"\.model\.{short}1\."] = f".model.embedder.embedder.{part}."
        for stage in range(4):
            old, new = rf"\.layer{stage + 1}\.(\d+)", rf".encoder.stages.{stage}.layers.\1"
            names[rf"{old}\.downsample\.{place}\."] = f"{new}.shortcut.{part}."
            names |= {rf"{old}\.{short}{n + 1}\.": f"{new}.layer.{n}.{part}." for n in range(3)}
    return names
