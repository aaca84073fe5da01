"""Claims about staleness, which is the number of the server's steps during a client's task."""

import math
from dataclasses import replace

import numpy as np

from experiments.claims.shared import Sizes
from fedlab.composing.federated import compose
from fedlab.config.schema import Count, Seed
from fedlab.rounds.federation import Federation
from fedlab.verify import Evidence, claim, main, quadratic, trajectory


@claim("theorem")
def mean_staleness(seed: Seed = 0, concurrency: Count = 20, buffers: Sizes = (2, 5)) -> Evidence:
    """With M clients at work and a buffer of K, the mean staleness is (M - 1) / K, whatever the
    devices' speeds, if another client is always ready to start."""
    planted = quadratic(2 * (concurrency + max(buffers)), seed=seed)

    def staleness(buffer: int, busy: int) -> float:
        keys = (
            f"method=fedbuff method.concurrency={busy} method.buffer={buffer} seed={seed} "
            "workers=1 clock=phones clock.availability=1 train.lr=0.001 dtype=float64"
        )
        config = compose([*planted.keys, *keys.split()])
        run = Federation.assemble(config, data=planted.load())
        ages = [run.train(number)["staleness"] for number in range(1, 50 * concurrency // buffer)]
        run.engine.close()
        return float(np.mean(ages[len(ages) // 5 :])) * buffer / (concurrency - 1)

    return Evidence(
        "mean staleness over (M - 1) / K",
        *([staleness(buffer, concurrency) for buffer in buffers], 0.96, 1.04),
        control=[staleness(buffer, concurrency * 3 // 4) for buffer in buffers],
        control_name="a quarter fewer clients at work",
        at=buffers,
    )


@claim("theorem")
def delay_limits_the_rate(seed: Seed = 0, delays: Sizes = (1, 4)) -> Evidence:
    """Descent whose gradients are s steps old converges on a quadratic of largest curvature L
    exactly if the rate is below 2 sin(pi / (4s + 2)) / L."""
    planted = quadratic(1, seed=seed)

    def growth(delay: int, share: float) -> float:
        # Equal clients whose tasks take equally long, so that each reply has the same age.
        copies = replace(planted, x=planted.x * (delay + 1), y=planted.y * (delay + 1))
        rate = share * 2 * math.sin(math.pi / (4 * delay + 2)) / planted.smoothness
        keys = "method=fedbuff method.buffer=1 method.staleness=constant train.batch_size=null"
        more = f"train.lr={rate}", f"rounds={60 * (delay + 1)}", "workers=1"
        run = trajectory(*keys.split(), *more, planted=copies, probes=0)
        errors = np.linalg.norm(run.iterates - planted.optimum, axis=1)
        *_, middle, last = (part.max() for part in np.array_split(errors, 3))
        return float(last / middle)

    return Evidence(
        "growth of the error over the last third of the run, at 0.97 of that rate",
        [growth(delay, 0.97) for delay in delays],
        high=1,
        control=[min(growth(delay, 1.03) for delay in delays)],
        control_name="at 1.03 of that rate, for the delay with the least growth",
        at=delays,
    )


if __name__ == "__main__":
    main(__file__)
