"""The local learning rate over the rounds."""

import math

from fedlab.config.schema import Train


def scheduled(options: Train, server_round: int) -> Train:
    """Rises to `lr` at round warmup + 1, falls to `final` times that at the horizon, and stays."""
    if server_round <= options.warmup:
        factor = server_round / (options.warmup + 1)
    elif options.schedule == "constant":
        return options
    else:
        assert options.horizon is not None
        peak, final = options.warmup + 1, options.final
        done = min(1.0, (server_round - peak) / (options.horizon - peak))
        left = (1 + math.cos(math.pi * done)) / 2 if options.schedule == "cosine" else 1 - done
        factor = final**done if options.schedule == "exponential" else final + (1 - final) * left
    return options.model_copy(update={"lr": options.lr * factor})
