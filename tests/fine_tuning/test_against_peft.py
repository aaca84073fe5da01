"""Training, scores and predictions against transformers and PEFT on their own."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import fedlab
from fedlab.scoring.answers import answer_scores
from tests.fine_tuning import tiny
from tests.helpers import gap

pytestmark = pytest.mark.usefixtures("no_charts")
CLASSES = ["high up", "low"]


def loaded(folder, source, task, dtype=torch.float32, **options):
    if task is tiny.LABELLED:
        loader = transformers.AutoModelForSequenceClassification
        base = loader.from_pretrained(source, num_labels=2, dtype=dtype)
    else:
        base = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    return peft.PeftModel.from_pretrained(base, folder, **options).to(dtype).eval()


def prompt_of(tokenizer, text):
    chat = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def batch_of(source, records, task):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if task is tiny.LABELLED:
        labels = torch.tensor([CLASSES.index(each["topic"]) for each in records])
        texts = [each["text"] for each in records]
        return dict(tokenizer(texts, padding=True, return_tensors="pt"), labels=labels)
    ids, labels = [], []
    for each in records:
        given = prompt_of(tokenizer, each["text"]) if task is tiny.PROMPTED else [0]
        counted = tokenizer.encode(each["topic" if task is tiny.PROMPTED else "text"] + "</s>")
        ids.append(torch.tensor(given + counted))
        labels.append(torch.tensor([-100] * len(given) + counted))
    pad = torch.nn.utils.rnn.pad_sequence
    return {"input_ids": pad(ids, True), "labels": pad(labels, True, -100)}


@pytest.mark.parametrize(
    ("source", "task", "optimizer"),
    [
        ("bert", tiny.LABELLED, "adam"),
        ("distilbert", tiny.LABELLED, "sgd"),
        ("llama", tiny.LABELLED, "sgd"),
        ("llama", tiny.PROMPTED, "adam"),
        ("gpt2", tiny.UNLABELLED, "sgd"),
    ],
)
def test_one_clients_adapter_is_a_plain_peft_loops(source, task, optimizer):
    dtype, rate = ("float64", 0.001) if optimizer == "adam" else ("float32", 0.1)
    keys = (*tiny.model(source), *tiny.table(sites=1), *task, "rounds=1", "train.shuffle=false")
    keys += (f"train.optimizer={optimizer}", f"dtype={dtype}", "model.pass_tokens=150")
    fedlab.run(*keys, "train.lr=0", "out=start", quiet=True)
    fedlab.run(*keys, f"train.lr={rate}", "out=run", quiet=True)

    dtype, records = getattr(torch, dtype), tiny.rows(24, sites=1)
    model = loaded("start/adapter", source, task, dtype, is_trainable=True)
    make = torch.optim.Adam if optimizer == "adam" else torch.optim.SGD
    steps = make([each for each in model.parameters() if each.requires_grad], rate)
    for first in range(0, 24, 8):
        steps.zero_grad()
        model(**batch_of(source, records[first : first + 8], task)).loss.backward()
        steps.step()
    start, ours = (
        load_file(f"{run}/adapter/adapter_model.safetensors") for run in ("start", "run")
    )
    assert gap(ours, peft.get_peft_model_state_dict(model)) < 1e-6
    assert gap(ours, start) > 1e-3


@pytest.mark.parametrize("method", ["fedavg", "ffa_lora", "fedex_lora", "flex_lora", "fedsa_lora"])
def test_peft_loads_the_adapter_and_predicts_what_the_run_scored(method):
    source = "gpt2" if method == "fedex_lora" else "bert"  # GPT-2 stores its weights transposed
    keys = (*tiny.model(source), *tiny.table(), *tiny.LABELLED, f"method={method}")
    result = fedlab.run(*keys, "rounds=2", "train.epochs=2", "train.lr=0.03", "out=run", quiet=True)
    found, records = fedlab.predict("run", "test.csv"), tiny.rows(9, 1)
    losses = []
    for client in range(3):
        folder = f"run/personal/client-{client}" if method == "fedsa_lora" else "run/adapter"
        with torch.no_grad():
            batch = batch_of(source, records[client::3], tiny.LABELLED)
            outputs = loaded(folder, source, tiny.LABELLED)(**batch)
        assert found.probabilities[client::3] == pytest.approx(outputs.logits.softmax(1), abs=1e-5)
        losses.append(float(outputs.loss))
    assert result.metrics["loss"] == pytest.approx(np.mean(losses), abs=1e-5)


def test_the_scores_of_instructions_are_those_of_transformers_own_answers():
    keys = (*tiny.model(), *tiny.table(48), *tiny.PROMPTED, "model.new_tokens=9", "eval.every=0")
    result = fedlab.run(
        *keys, "model.lora=null", "train.lr=0.02", "rounds=8", "out=run", quiet=True
    )
    trained, base = map(transformers.AutoModelForCausalLM.from_pretrained, ("run/model", "llama"))
    tokenizer, records = transformers.AutoTokenizer.from_pretrained("run/model"), tiny.rows(9, 1)
    answers = []
    for prompt in (torch.tensor([prompt_of(tokenizer, each["text"])]) for each in records):
        tokens = trained.generate(prompt, max_new_tokens=9, do_sample=False)[0, prompt.shape[1] :]
        answers.append(tokenizer.decode(tokens, skip_special_tokens=True).strip())
    assert fedlab.predict("run", "test.csv").values.tolist() == answers
    assert fedlab.predict("run", [records[4]["text"]]).values.tolist() == answers[4:5]
    right = [answer == each["topic"] for answer, each in zip(answers, records)]
    assert result.metrics["exact_match"] == pytest.approx(np.mean(right))
    assert any(right)
    assert [each["exact_match"] for each in result.summary["clients"]] == pytest.approx(
        [np.mean(right[client::3]) for client in range(3)]
    )
    commonest = [
        Counter(r["topic"] for r in tiny.rows(48)[n::3]).most_common(1)[0][0] for n in range(3)
    ]
    by_habit = np.mean([each["topic"] == commonest[n % 3] for n, each in enumerate(records)])
    assert result.metrics["baseline_exact_match"] == pytest.approx(by_habit)
    for name, model in (("perplexity", trained), ("baseline_perplexity", base)):
        with torch.no_grad():
            loss = model(**batch_of("llama", records, tiny.PROMPTED)).loss
        assert result.metrics[name] == pytest.approx(math.exp(loss), rel=1e-4)


def test_images_reach_the_model_as_its_own_processor_gives_them():
    rng = np.random.default_rng(0)
    for n in range(20):
        Path("images", "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(16, 16, 3)) + 100 * (n % 2)
        Image.fromarray(pixels.astype("u1")).save(f"images/{'ab'[n % 2]}/{n}.png")
    keys = (*tiny.model("vit"), "data=file", "data.path=images", "clients=2", "train.lr=0.03")
    assert fedlab.run(*keys, "rounds=4", "out=run", quiet=True).metrics["accuracy"] == 1
    base = transformers.AutoModelForImageClassification.from_pretrained("vit", num_labels=2)
    processor = transformers.ViTImageProcessorPil.from_pretrained("vit")
    with torch.no_grad():
        given = processor(Image.open("images/a/0.png"), return_tensors="pt")
        wanted = peft.PeftModel.from_pretrained(base, "run/adapter")(**given).logits.softmax(1)
    assert fedlab.predict("run", "images/a/0.png").probabilities == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("answer", "reference", "scores"),
    [
        # Lin's own examples: 3 of 4 words in order, and the same words with 2 in order.
        ("police kill the gunman", "police killed the gunman", [0, 0.75, 0.75]),
        ("the gunman kill police", "police killed the gunman", [0, 0.75, 0.5]),
        ("a a a a", "a b", [0, 1 / 3, 1 / 3]),
        (" Yes\n", "yes", [1, 1, 1]),
        ("yes.", "yes", [0, 1, 1]),
        ("", "yes", [0, 0, 0]),
        ("?", "!", [0, 0, 0]),
        ("東京です", "京都です", [0, 0.75, 0.75]),
    ],
)
def test_exact_match_and_rouge(answer, reference, scores):
    assert answer_scores(answer, reference) == pytest.approx(scores)
    assert answer_scores(answer, reference, are_whole=False)[0] == 0
