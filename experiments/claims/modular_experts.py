"""Claims about gated experts. Where outcomes can be listed, every quantity is exact."""

import itertools
from functools import cache

import numpy as np
import torch
from scipy import optimize, special, stats

from centralized.modular_experts import router
from centralized.modular_experts.expert import Expert
from centralized.modular_experts.gate import density_ratio, log_mixture
from centralized.modular_experts.mixture import Mixture
from centralized.modular_experts.ngram import NgramExpert, NgramModel
from experiments.claims.exact_gate import Array, best_response, solve_game
from experiments.claims.planted_text import (
    DOUBLE,
    Instance,
    as_text,
    constant_gate,
    markov_log_likelihood,
    markov_text,
    random_gate,
)
from experiments.claims.shared import Sizes, configure, seeds, slope
from fedlab.checking.stability import carry_on, train
from fedlab.config.schema import Count, Seed
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.rounds.federation import Federation
from fedlab.verify import Curves, Evidence, claim, main
from strategies.modular_experts import ModularExperts


def _instances(
    seed: int, count: int, domains: int, outcomes: int, concentration: float = 0.5
) -> list[Instance]:
    return [Instance.draw(each, domains, outcomes, concentration) for each in seeds(seed, count)]


def _law(gate: Tensors, scores: torch.Tensor) -> Array:
    return log_mixture(gate, scores).exp().numpy()


@claim("theorem")
def jensen_shannon_identity(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """For any normalised pi, sum_k lambda_k KL(p_k || pi) = KL(p_lambda || pi) + JSD_lambda."""
    residuals, rng = [], np.random.default_rng(seed)
    for index, each in enumerate(_instances(seed, instances, domains, outcomes)):
        law, weights = (
            _law(random_gate(domains, index, 1), each.scores),
            rng.dirichlet(np.ones(domains)),
        )
        law /= law.sum()
        excess = weights @ each.divergences(law) - special.rel_entr(weights @ each.laws, law).sum()
        residuals.append(
            [abs(excess - each.jensen_shannon(w)) for w in (weights, np.full(domains, 1 / domains))]
        )
    measured, control = np.transpose(residuals)
    return Evidence(
        "residual",
        measured,
        high=1e-12,
        control=control,
        control_name="the unweighted JSD in place of JSD_lambda",
    )


@claim("theorem")
def jensen_shannon_lower_bound(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """No single normalised model has a worst-domain KL below max_lambda JSD_lambda: not even the
    best gate over perfect experts, which attains it.
    """
    margins = []
    for each in _instances(seed, instances, domains, outcomes):
        found = optimize.minimize(
            lambda z, each=each: -each.jensen_shannon(special.softmax(z)), np.zeros(domains)
        )
        best, _ = solve_game(each.laws, each.laws, each.entropies)
        margins.append(
            [each.divergences(law).max() + found.fun for law in (best, each.laws.max(0))]
        )
    measured, control = np.transpose(margins)
    return Evidence(
        "worst KL minus the largest JSD",
        measured,
        low=-1e-12,
        high=1e-6,
        control=control,
        control_name="the unnormalised max_k pi_k",
    )


@claim("theorem")
def constant_gate_identity(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """With eps_k = KL(p_k || pi_k), the constant gate softmax(eps) has
    KL(p_lambda || pi) = log sum_k exp(eps_k) - sum_k lambda_k H_k - JSD_lambda for every lambda."""
    residuals, rng = [], np.random.default_rng(seed)
    for each in _instances(seed, instances, domains, outcomes):
        errors, weights = each.divergences(each.experts), rng.dirichlet(np.ones(domains))
        for sigma in (special.softmax(errors), np.full(domains, 1 / domains)):
            law = _law(constant_gate(sigma), each.scores)
            overlap = -(each.laws * np.log(sigma[:, None] * each.experts / law)).sum(1)
            right = special.logsumexp(errors) - weights @ overlap - each.jensen_shannon(weights)
            residuals.append(abs(special.rel_entr(weights @ each.laws, law).sum() - right))
    return Evidence(
        "residual",
        residuals[::2],
        high=1e-12,
        control=residuals[1::2],
        control_name="the uniform gate",
    )


@claim("theorem")
def game_value_bound(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """The worst-domain KL of the best gate is at most log sum_k exp(eps_k), even on domains that
    are nearly disjoint."""
    cases = _instances(seed, instances, domains, outcomes, concentration=0.05)
    return Evidence(
        "worst KL",
        [
            each.divergences(solve_game(each.laws, each.experts, each.entropies, 200)[0]).max()
            for each in cases
        ],
        high=[special.logsumexp(each.divergences(each.experts)) for each in cases],
        control=[each.divergences(each.experts[0]).max() for each in cases],
        control_name="a gate that always picks the first expert",
    )


@claim("theorem")
def best_gate_for_fixed_weights(
    seed: Seed = 0, instances: Count = 10, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """For fixed lambda, the best normalised gate gives p_lambda / mu clipped to the experts' range.
    A general solver over all gates reaches the same loss."""
    gaps, rng = [], np.random.default_rng(seed)
    for each in _instances(seed, instances, domains, outcomes):
        target = rng.dirichlet(np.ones(domains)) @ each.laws
        found = optimize.minimize(
            lambda law, target=target: (-target @ np.log(law), -target / law),
            each.experts.mean(0),
            jac=True,
            method="SLSQP",
            bounds=list(zip(each.experts.min(0), each.experts.max(0))),
            constraints=optimize.LinearConstraint(np.ones(outcomes), 1, 1),
            options={"ftol": 1e-14, "maxiter": 1000},
        )
        laws = best_response(target, each.experts), each.experts.mean(0)
        gaps.append([abs(-target @ np.log(law) - found.fun) for law in laws])
    measured, control = np.transpose(gaps)
    return Evidence(
        "difference from SLSQP's loss",
        measured,
        high=1e-6,
        control=control,
        control_name="the uniform gate",
    )


@claim("theorem")
def saddle_point(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """Alternating the best gate with multiplicative weights reaches a saddle point: the worst KL
    equals the lambda-weighted KL."""
    gaps = []
    for each, steps in itertools.product(
        _instances(seed, instances, domains, outcomes), (20_000, 0)
    ):
        law, weights = solve_game(each.laws, each.experts, each.entropies, steps)
        gaps.append(each.divergences(law).max() - weights @ each.divergences(law))
    return Evidence(
        "duality gap", gaps[::2], high=1e-6, control=gaps[1::2], control_name="lambda stays uniform"
    )


@cache
def _primal_dual(
    seed: int, domains: int, outcomes: int, keys: str, rounds: int
) -> tuple[Instance, Array]:
    """The instance as the clients' experts learnt it, and the trained gate's unnormalised law."""
    planted, rng = Instance.draw(seed, domains, outcomes), np.random.default_rng(seed)
    sources = {
        "train": (planted.experts, 5000),
        "gate": (planted.laws, 20_000),
        "test": (planted.laws, 1),
    }
    data = as_text(
        {
            name: [rng.choice(outcomes, (n, 1), p=law) for law in laws]
            for name, (laws, n) in sources.items()
        }
    )
    experts = "method=modular_experts model.order=1 model.smoothing=1"
    config = configure(f"{experts} rounds={rounds} {keys}", seed)
    run = carry_on(Federation.assemble(config, data=data), range(1, 2))
    if "multiplier_lr=0" in keys:
        run.strategy.state["mu"].zero_()
    server = carry_on(run, range(2, rounds + 1)).strategy
    assert isinstance(server, ModularExperts)
    scores = server.mixture().scores(torch.arange(256)[:, None])
    learnt = Instance(np.pad(planted.laws, ((0, 0), (0, 256 - outcomes))), scores.exp().numpy().T)
    return learnt, _law(server.model, scores)


def _gap_closed(
    adversary: str, seed: int, domains: int, outcomes: int, keys: str, rounds: int
) -> float:
    each, law = _primal_dual(
        seed, domains, outcomes, f"{keys} method.adversary={adversary}".strip(), rounds
    )
    offsets = -(each.laws * np.log(each.experts)).sum(1) * (adversary == "excess")
    best, _ = solve_game(each.laws, each.experts, offsets)
    laws = each.experts.mean(0), law / law.sum(), best
    uniform, ours, exact = ((-each.laws @ np.log(p) - offsets).max() for p in laws)
    return float((uniform - ours) / (uniform - exact))


@claim("empirical")
def primal_dual_nears_the_saddle(
    seed: Seed = 0,
    repeats: Count = 2,
    domains: Count = 3,
    outcomes: Count = 30,
    rounds: Count = 600,
) -> Evidence:
    """With planted experts of unequal quality, the federated Primal-Dual run at its defaults
    closes at least 80% of the gap in worst-domain loss between the uniform gate and the exact
    solver, under either adversary.
    """
    cases = list(itertools.product(("excess", "nll"), seeds(seed, repeats)))
    return Evidence(
        "share of the gap closed",
        [_gap_closed(*case, domains, outcomes, "", rounds) for case in cases],
        low=0.8,
        control=_gap_closed(*cases[0], domains, outcomes, "method.gate_lr=0", 50),
        control_name="a gate that never trains",
        at=[f"{adversary}, {each}" for adversary, each in cases],
    )


@claim("empirical")
def total_mass(
    seed: Seed = 0,
    repeats: Count = 2,
    domains: Count = 3,
    outcomes: Count = 30,
    rounds: Count = 600,
) -> Evidence:
    """In those runs, the multiplier holds the mixture's exact total mass within 0.05 of 1."""
    keys = "method.adversary=excess"
    masses = [
        _primal_dual(s, domains, outcomes, keys, rounds)[1].sum() for s in seeds(seed, repeats)
    ]
    _, free = _primal_dual(
        seed, domains, outcomes, f"{keys} method.multiplier_lr=0 method.penalty=0", 100
    )
    return Evidence(
        "total mass",
        masses,
        low=0.95,
        high=1.05,
        control=free.sum(),
        control_name="no multiplier and no penalty",
    )


@claim("theorem")
def cap_on_the_gain(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """No gate, however sharp, gives an outcome more than p times the experts' plain mean does. So
    none beats the uniform gate by more than log p nats per sequence."""
    ours, loose = [], []
    for index, each in enumerate(_instances(seed, instances, domains, outcomes)):
        gate = random_gate(domains, index, 5)
        ours.append(float(density_ratio(gate, each.scores).max()))
        loose.append(float((2 * _law(gate, each.scores) / each.experts.mean(0)).max()))
    return Evidence(
        "largest ratio to the plain mean",
        ours,
        high=domains + 1e-12,
        control=loose,
        control_name="gate weights that add up to 2",
    )


@claim("theorem")
def uniform_gate_is_near_each_expert(
    seed: Seed = 0, instances: Count = 20, domains: Count = 3, outcomes: Count = 30
) -> Evidence:
    """On every domain, the uniform gate is within log p nats of the domain's own expert."""
    cases, uniform = (
        _instances(seed, instances, domains, outcomes, 0.05),
        np.full(domains, 1 / domains),
    )
    measured, control = (
        [
            (e.divergences(_law(constant_gate(w), e.scores)) - e.divergences(e.experts)).max()
            for e in cases
        ]
        for w in (uniform, special.softmax(5.0 * np.arange(domains)))
    )
    return Evidence(
        "largest excess loss",
        measured,
        high=np.log(domains),
        control=control,
        control_name="a lopsided constant gate",
    )


def _small_mixture(seed: int, gate: Tensors) -> tuple[Mixture, torch.Tensor]:
    """Three bigram experts, and the 27 sequences that have all but 1e-9 of their mass."""
    rng, experts = np.random.default_rng(seed), list[Expert]()
    for _ in range(3):
        expert = NgramExpert(NgramModel(name="ngram", order=2, smoothing=1e-12)).double()
        expert.count(
            torch.from_numpy(
                markov_text(0.1 + 0.7 * rng.dirichlet(np.full(3, 0.3), 3), 500, 3, rng)
            )
        )
        experts.append(expert)
    return Mixture(experts, gate, 3), torch.tensor(list(itertools.product(range(3), repeat=3)))


@claim("theorem")
def constant_gate_is_a_causal_router(seed: Seed = 0) -> Evidence:
    """A constant gate sigma is the router that weighs expert k by sigma_k pi_k(prefix)."""
    sigma = np.random.default_rng(seed).dirichlet(np.ones(3))
    mixture, outcomes = _small_mixture(seed, constant_gate(sigma))
    tokens, weights = (
        mixture.token_scores(outcomes),
        router.bayes_router(3, Stream.of(seed), DOUBLE),
    )
    weights["output.bias"] = torch.from_numpy(np.log(sigma))
    peeking = (
        (router.log_weights(weights, tokens.cumsum(1), DOUBLE.new_zeros(3)) + tokens)
        .logsumexp(-1)
        .sum(1)
    )
    law = _law(mixture.gate, tokens.sum(1))
    ours, control = (
        np.abs(p.exp().numpy() - law).sum()
        for p in (router.log_likelihood(weights, tokens), peeking)
    )
    return Evidence(
        "L1 distance from the gate's law",
        ours,
        high=1e-12,
        control=control,
        control_name="a router that also sees the token",
    )


@claim("theorem")
def samplers_follow_their_laws(seed: Seed = 0, draws: Count = 3000) -> Evidence:
    """Exact sampling draws from pi_g / Z, resampling among 32 candidates nearly does, and
    generation draws from the router's law: Pearson's statistic stays below its 99.99% quantile.
    """
    gate = random_gate(3, seed, 0.5) | {"output.bias": DOUBLE.new_tensor([4, 0, -4])}
    (mixture, outcomes), rng = _small_mixture(seed, gate), Stream.of(seed)
    tokens = mixture.token_scores(outcomes)
    weights = router.bayes_router(3, rng, DOUBLE) | {"output.bias": gate["output.bias"]}
    gated, routed = _law(gate, tokens.sum(1)), router.log_likelihood(weights, tokens).exp().numpy()

    def pearson(x: torch.Tensor, law: Array) -> float:
        counts = np.bincount((x * torch.tensor([9, 3, 1])).sum(1).numpy(), minlength=27)
        order = np.argsort(law)  # rare outcomes are pooled, as the test needs
        cells = np.maximum(np.arange(27) - 12, 0)
        observed, expected = (
            np.bincount(cells, values[order]) for values in (counts, len(x) * law / law.sum())
        )
        return float(stats.chisquare(observed, expected).statistic)

    empty, proposals = torch.empty(draws, 0, dtype=torch.int64), mixture.proposals(draws, rng)
    return Evidence(
        "Pearson's statistic",
        [
            pearson(mixture.sample(draws, rng), gated),
            pearson(mixture.resample(draws, 32, rng), gated),
            pearson(mixture.generate(weights, empty, rng), routed),
        ],
        high=stats.chi2.ppf(0.9999, 14),
        control=[pearson(proposals, law) for law in (gated, gated, routed)],
        control_name="draws from the experts' plain mean",
        at=["exact", "resampling", "router"],
    )


@claim("empirical")
def distillation_follows_the_teacher(
    seed: Seed = 0, draws: Count = 3000, steps: Count = 600
) -> Evidence:
    """For a teacher far from the uniform gate, where the router starts, Structural Distillation
    removes at least 90% of the router's KL divergence from it.
    """
    gate = random_gate(3, seed, 0.3) | {"output.bias": DOUBLE.new_tensor([3, 0, -3])}
    (mixture, outcomes), rng = _small_mixture(seed, gate), Stream.of(seed)
    tokens, teacher = mixture.token_scores(outcomes), _law(gate, mixture.scores(outcomes))

    def divergence(corpus: torch.Tensor, steps: int) -> float:
        fitted = router.distil(mixture.token_scores(corpus), steps, rng)
        return special.rel_entr(
            teacher / teacher.sum(), router.log_likelihood(fitted, tokens).exp().numpy()
        ).sum()

    corpus = mixture.sample(draws, rng)
    start = divergence(corpus, 0)
    return Evidence(
        f"share left of the first KL of {start:.3f}",
        divergence(corpus, steps) / start,
        high=0.1,
        control=divergence(mixture.proposals(draws, rng), steps) / start,
        control_name="a corpus from the experts' plain mean",
    )


@cache
def _gate_gap(
    seed: int, samples: int, hidden: int, order: int, source: str = "fresh"
) -> tuple[float, float]:
    """Test minus training loss per sequence, above the true law's and above the uniform gate's.

    Either reference takes out the luck of the samples themselves, which would drown the gap.
    """
    rng = np.random.default_rng(seed)
    common = rng.dirichlet(np.ones(8), 8)
    chains = [0.7 * common + 0.3 * rng.dirichlet(np.ones(8), 8) for _ in range(3)]
    sizes = {"train": 400, "test": 4000, "gate": samples}
    splits = {
        name: [markov_text(chain, n, 12, rng) for chain in chains] for name, n in sizes.items()
    }
    if source != "fresh":
        blocks = splits["train"] if source == "reused" else [block[:8] for block in splits["gate"]]
        splits["gate"] = [np.resize(block, (samples, 12)) for block in blocks]
    keys = f"model.order={order} method.hidden={hidden} method.gate_lr=0.03 method.pool=500"
    run = train(
        configure(f"method=modular_experts {keys} method.adversary_lr=0 rounds=150", seed),
        as_text(splits),
    )
    assert isinstance(run.strategy, ModularExperts)
    mixture = run.strategy.mixture()
    training, test = (mixture.scores(run.data.splits[name].x) for name in ("gate", "test"))
    raw = float(log_mixture(mixture.gate, training).mean() - log_mixture(mixture.gate, test).mean())
    luck = np.mean(
        [
            markov_log_likelihood(chain, seen) - markov_log_likelihood(chain, unseen)
            for chain, seen, unseen in zip(chains, splits["gate"], splits["test"])
        ]
    )
    return raw - float(luck), raw - float(training.logsumexp(1).mean() - test.logsumexp(1).mean())


@claim("empirical")
def gate_gap_falls_with_samples(
    seed: Seed = 0, repeats: Count = 3, gate_samples: Sizes = (8, 64, 512)
) -> Evidence:
    """What the gate gains on its own samples and not on test samples shrinks as it gets more: the
    log-log slope is below -0.3."""
    lines = {
        name: [
            np.mean([_gate_gap(s, n, 32, 2, source)[1] for s in seeds(seed, count)])
            for n in gate_samples
        ]
        for name, source, count in (("measured", "fresh", repeats), ("control", "repeated", 1))
    }
    measured, control = slope(gate_samples, list(lines.values()))
    return Evidence(
        "slope of the gap in the gate's samples",
        measured,
        high=-0.3,
        control=control,
        control_name="the same 8 samples, repeated",
        curves=Curves("gate samples per client", gate_samples, "gap, nats per sequence", lines),
    )


@claim("empirical")
def gap_follows_the_gate_not_the_experts(
    seed: Seed = 0, size: Count = 400, gate_widths: Sizes = (2, 32), orders: Sizes = (2, 4, 6)
) -> Evidence:
    """The gap between test and training loss, each above the true law's, stays below
    sqrt(gate weights / gate samples) nats per sequence, our reference rate, however large the
    experts are."""
    cases = list(itertools.product(gate_widths, orders))
    return Evidence(
        "test minus training excess loss, nats per sequence",
        [_gate_gap(seed, size, hidden, order)[0] for hidden, order in cases],
        high=[np.sqrt((10 * hidden + 3) / (3 * size)) for hidden, _ in cases],
        control=[_gate_gap(seed, size, hidden, order, "reused")[0] for hidden, order in cases],
        control_name="the gate trains on the experts' own text",
        at=[f"width {hidden}, order {order}" for hidden, order in cases],
    )


@claim("observation")
def gate_gap_against_its_size(
    seed: Seed = 0, repeats: Count = 3, widths: Sizes = (1, 4, 32)
) -> Evidence:
    """With 64 samples for each client, a larger gate overfits more: a larger part of its gain on
    the training samples is missing on the test samples.
    """
    gaps = [
        np.mean([_gate_gap(s, 64, width, 2)[1] for s in seeds(seed, repeats)]) for width in widths
    ]
    return Evidence(
        "gap of the gain over the uniform gate, nats per sequence",
        gaps,
        at=[f"width {w}" for w in widths],
    )


if __name__ == "__main__":
    main(__file__)
