"""The libraries' saved objects and trainers' folders, in pairs as in `stored.py`."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import fedlab
from centralized import aeca, belief_dynamics, cfl, disppo, diverse_failure, ha_imvc, rpo, salaad
from centralized.cyberteam import Hunt, KnowledgeBase, Workflow
from centralized.slash import Plan
from centralized.stackelberg import StackelbergOptimizer, split_parameters
from centralized.training import Policy
from experiments.recipes.post_training.words import word_policy

ROWS = np.sin(np.arange(1200.0) ** 2).reshape(300, 4)
VIEWS = [ROWS[:60, :2], ROWS[:60, 2:]]


def store_estimators():
    fitted = {
        "learner": cfl.CausalFeatureLearner(2).fit(ROWS),
        "monitor": cfl.CFLMonitor(n_components=2, alpha=0.05).fit(ROWS[:150]).calibrate(ROWS[150:]),
        "clusters": ha_imvc.HAIMVC(2, n_anchors=6, max_iter=1, random_state=0).fit(VIEWS),
    }
    for name, each in fitted.items():
        each.save(f"{name}.safetensors")
    return outputs_of(*fitted.values())


def open_estimators():
    return outputs_of(
        cfl.CausalFeatureLearner.load("learner.safetensors"),
        cfl.CFLMonitor.load("monitor.safetensors"),
        ha_imvc.HAIMVC.load("clusters.safetensors"),
    )


def outputs_of(learner, monitor, clusters):
    scores = monitor.decision_function(ROWS)
    return [learner.transform(ROWS)[-1], scores[-3:], clusters.predict(VIEWS)]


def network():
    return nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 4)).double()


def two_optimizers(first, second):
    return (
        StackelbergOptimizer(*split_parameters(first, first[2]), torch.optim.Adam, body_lr=0.01),
        salaad.SALAAD(torch.optim.Adam(second.parameters(), 0.01), second, admm_every=2, rho=0.1),
    )


def stepped(model, optimizer):
    x = torch.from_numpy(ROWS)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        return loss

    for _ in range(5):
        optimizer.step(closure)
    return model(x[0]).detach()


def store_optimizers():
    torch.manual_seed(0)
    models = nn.ModuleList([network(), network()])
    optimizers = two_optimizers(*models)
    for n, (model, optimizer) in enumerate(zip(models, optimizers)):
        stepped(model, optimizer)
        optimizer.save(f"optimizer-{n}.safetensors")
    save_file(models.state_dict(), "networks.safetensors")
    salaad.save_model(small := optimizers[1].export(), "small.safetensors")
    return [small(torch.from_numpy(ROWS[0])).detach(), *map(stepped, models, optimizers)]


def open_optimizers():
    models = nn.ModuleList([network(), network()])
    models.load_state_dict(load_file("networks.safetensors"))
    optimizers = two_optimizers(*models)
    for n, optimizer in enumerate(optimizers):
        optimizer.load(f"optimizer-{n}.safetensors")
    small = salaad.load_model(network(), "small.safetensors")
    return [small(torch.from_numpy(ROWS[0])).detach(), *map(stepped, models, optimizers)]


def store_agent():
    agent = rpo.RPO(rpo.Pendulum(), horizon=4, n_envs=4, hidden=[4]).learn(16)
    agent.save("agent.safetensors")
    return agent.learn(32).predict([1.0, 0.0, 0.5])


def open_agent():
    return rpo.RPO.load("agent.safetensors", rpo.Pendulum()).learn(32).predict([1.0, 0.0, 0.5])


SUMS = [{"question": f"{n} {n}", "answer": n} for n in range(4)]
TRAINING = {"instruction": "", "max_tokens": 3, "prompts": 2, "learning_rate": 0.01}


def length(completions, **_):
    return [float(len(str(each)) % 7) for each in completions]


TRAINERS = {
    "grpo": (diverse_failure.train, {"group_size": 4}),
    "disppo": (disppo.train, {"quantiles": 4, "critic_warmup": 1, "reward": length}),
}


def trained(name, out, steps):
    train, own = TRAINERS[name]
    return train(Policy("words", device="cpu"), SUMS, out, steps=steps, **TRAINING, **own)


def store_trainings():
    word_policy("0123", 8, 0, context=16).save("words")
    with tempfile.TemporaryDirectory() as other:
        ends = [size_of(trained(name, Path(other, name), 3).policy) for name in TRAINERS]
    for name in TRAINERS:
        trained(name, name, 2)
    return [quantiles(), *ends]


def open_trainings():
    return [quantiles(), *(size_of(trained(name, name, 3).policy) for name in TRAINERS)]


def quantiles():
    critic = disppo.Critic.load("disppo/critic.safetensors", Policy("disppo/model", device="cpu"))
    return critic.return_quantiles("1 1", "1")[-1]


def size_of(policy):
    return policy.model.get_input_embeddings().weight.detach().norm(dim=1)


def store_language_tools():
    detector = aeca.Detector("words", ["0 1 2", "2 2 3"], progress=False)
    detector.calibrate([" ".join(f"{n:04b}") for n in range(16)], fpr=0.2)
    magnitudes, shots = np.arange(-1.0, 2), np.array([0, 1, 4, 16])
    noise = ROWS[:12].reshape(4, 3, 2, 2) / 10
    odds = (magnitudes + np.sqrt(shots)[:, None] - 1)[..., None, None] + noise
    grid = belief_dynamics.BeliefGrid(shots, magnitudes, odds, odds * 0 + 1, np.array(list("abab")))
    tools = {
        "detector.safetensors": detector,
        "frequencies.safetensors": aeca.FrequencyTable.from_texts("words", ["0 1 1"]),
        "vector.safetensors": belief_dynamics.SteeringVector(torch.arange(8.0), 1),
        "grid.safetensors": grid,
        "fit.json": belief_dynamics.fit_beliefs(grid),
        "plan.json": Plan({1: [0, 2]}, 0.4),
    }
    for name, tool in tools.items():
        tool.save(name)
    return uses_of(*tools.values())


def open_language_tools():
    return uses_of(
        aeca.Detector.load("detector.safetensors", "words"),
        aeca.FrequencyTable.load("frequencies.safetensors"),
        belief_dynamics.SteeringVector.load("vector.safetensors"),
        belief_dynamics.BeliefGrid.load("grid.safetensors"),
        belief_dynamics.BeliefFit.load("fit.json"),
        Plan.load("plan.json"),
    )


def uses_of(detector, frequencies, vector, grid, fit, plan):
    texts = ["0 1 2 3", "3 3 1", "2 0 2 0 2"]
    return [
        *(detector.score(texts)["aeca"], detector.predict(texts), frequencies.information),
        *(
            vector.direction,
            vector.layer,
            grid.table(),
            fit.predict(3, 0.5),
            plan.heads,
            plan.gamma,
        ),
    ]


def store_findings():
    report = "A PowerShell script dumped passwords from LSASS, and called hxxp://cdn[.]example/a."
    Path("report.txt").write_text(report)
    Path("attack.jsonl").write_text('{"id": "T1003.001", "name": "LSASS Memory"}\n')
    keys = ("data.path=report.txt", "knowledge.attack=attack.jsonl")
    fedlab.run("method=cyberteam", *keys, "out=runs/hunt")
    hunt = Workflow(None, KnowledgeBase.load("attack.jsonl")).run(report)
    return [hunt.techniques, hunt[7].values]


def open_findings():
    (report,) = json.loads(Path("runs/hunt/findings.json").read_text())["reports"]
    hunt = Hunt.from_dict(report)
    return [hunt.techniques, hunt[7].values]
