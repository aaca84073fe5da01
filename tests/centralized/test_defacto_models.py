"""DeFacto with models: its detector, its training and its answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from centralized.defacto import ObjectDetector, ask, evaluate, locate_evidence, train, warm_start
from centralized.defacto.presentation import Presentation
from centralized.defacto.responses import write_response
from centralized.defacto.timm_names import without_timm
from centralized.defacto.variants import rows_of, wanted_response
from centralized.training import Policy, trl_private
from experiments.recipes.defacto import planted
from experiments.recipes.defacto.scenes import PRESENTATION, Scenes
from experiments.recipes.post_training.words import word_policy
from fedlab import InputError
from tests.helpers import gap
from tests.two_processes import TWO_PROCESSES, in_two_processes

EXAMPLES = Scenes.draw(2, np.random.default_rng(0)).examples()
SMALL = {"prompts": 3, "batch_size": 12, "learning_rate": 3e-3}
GROUPS = SMALL | {"max_tokens": planted.MAX_TOKENS}


def test_the_warm_start_learns_each_variants_response_and_the_model_keeps_its_frame():
    policy = planted.new_policy(0)
    del policy.model.config.defacto
    shown = {"frame": 16, "instruction": ""}
    warm_start(policy, EXAMPLES[:1], "out", steps=60, **SMALL, **shown)
    found = evaluate("out/model", EXAMPLES[:1], max_tokens=planted.MAX_TOKENS)
    wanted = map(wanted_response, rows_of(EXAMPLES[:1], PRESENTATION, 0))
    assert [row["response"] for row in found.rows] == list(wanted)
    assert found.reward == 3
    assert Presentation.of({}, Policy("out/model", vision=True).model) == Presentation(**shown)


def test_an_answers_boxes_come_back_in_the_photographs_pixels(monkeypatch):
    said = write_response([[100, 500, 500, 1000]], "red")
    monkeypatch.setattr("centralized.defacto.answering.respond", lambda *_: [said])
    found = ask(planted.new_policy(0), Image.new("RGB", (2000, 60)), "Which?", frame=1000)
    assert (found.boxes, found.answer) == ([(200, 30, 1000, 60)], "red")


def test_a_group_holds_one_variant_and_sees_its_image(monkeypatch):
    seen, score = [], trl_private.GRPO._generate_and_score_completions

    def watched(trainer, inputs):
        batch = score(trainer, inputs)
        greys = (batch["pixel_values"].abs() < 0.01).all(1).sum((1, 2)).tolist()
        seen.extend(zip((row["variant"] for row in inputs), greys))
        return batch

    monkeypatch.setattr(trl_private.GRPO, "_generate_and_score_completions", watched)
    (row,) = train(planted.new_policy(0), EXAMPLES[:1], "out", steps=1, **GROUPS).history
    assert seen == [each for each in seen[::4] for _ in range(4)]
    assert set(seen) == {("positive", 0), ("counterfactual", 64), ("random", 64)}
    terms = (row[f"rewards/{name}_reward/mean"] for name in ("format", "answer", "evidence"))
    assert row["reward"] == pytest.approx(sum(terms))


@pytest.mark.parametrize("lora", [None, 2])
def test_a_resume_finds_weights_that_are_saved_under_other_names(lora):
    straight, _, resumed = (
        warm_start(planted.new_policy(0), EXAMPLES, out, steps=steps, lora=lora, **SMALL)
        for out, steps in (("straight", 2), ("resumed", 1), ("resumed", 2))
    )
    assert gap(straight.policy.model.state_dict(), resumed.policy.model.state_dict()) == 0


def train_with_a_resume():
    runs = (("straight", 2), ("resumed", 1), ("resumed", 2))
    trained = (train("start", EXAMPLES, out, steps=steps, **GROUPS) for out, steps in runs)
    return [each.policy.model.state_dict() for each in trained]


@pytest.mark.matrix  # TruthRL's and DisPPO's tests take the same path
@TWO_PROCESSES
def test_two_processes_train_one_model_and_resume():
    planted.taught(0, ["positive", "counterfactual"], 40).save("start")
    (straight, halfway, resumed), (*_, second) = in_two_processes(train_with_a_resume)
    assert gap(straight, resumed) == gap(second, resumed) == 0
    assert gap(halfway, resumed) > 1e-3


def test_training_and_evaluation_keep_to_the_sides_of_a_split(monkeypatch):
    monkeypatch.setattr("centralized.training.trainers.imitate", lambda _, rows, *__: rows)
    marked = [replace(each, split=side) for each, side in zip(EXAMPLES, ("train", "test"))]
    trained = warm_start(policy := planted.new_policy(0), marked, "out")
    assert len(trained) == 3
    assert (np.asarray(trained[0]["image"]) == EXAMPLES[0].photo.source).all()
    scored, alone = (evaluate(policy, own, max_tokens=2).rows for own in (marked, EXAMPLES[1:]))
    assert scored == alone


def test_bad_input_is_refused():
    for model, more, message in [
        (word_policy("a", 8, 0), {}, "reads no images"),
        (planted.new_policy(0), {"variants": ["masked"]}, "no variant 'masked'"),
        (planted.new_policy(0), {"frame": -1}, "Bad value for frame"),
        (planted.new_policy(0), {"max_sides": 9}, "no setting max_sides"),
    ]:
        with pytest.raises(InputError, match=message):
            train(model, EXAMPLES, "out", **more)


def small_detr(depths):
    backbone = transformers.ResNetConfig(
        depths=depths, hidden_sizes=[8] * 4, embedding_size=4, out_features=["stage4"]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "num_queries": 4}
    sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "id2label": {0: "dog", 1: "N/A"}}
    config = transformers.DetrConfig(backbone_config=backbone, **sizes)
    return transformers.DetrForObjectDetection(config).eval()


def test_detections_are_in_pixels_cut_to_the_image_and_without_doubles():
    def fixed(_, __, output):
        output.logits = torch.tensor([[[0.0, 0, 0], [3, 0, 0], [4, 0, 0], [5, 0, 0]]])
        centred = [[0.5, 0.5, 1, 1], [0.9, 0.5, 0.4, 0.5], *[[0.25, 0.25, 0.1, 0.2]] * 2]
        output.pred_boxes = torch.tensor([centred])

    (model := small_detr([1] * 4)).register_forward_hook(fixed)
    eyes = transformers.DetrImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 64})
    found = (detector := ObjectDetector(model, eyes))(Image.new("RGB", (200, 100)))
    assert [each.box for each in found] == [(40, 15, 60, 35), (140, 25, 200, 75)]
    assert detector.labels == ["dog"]


def test_a_checkpoint_that_lacks_weights_under_timms_names_is_refused(monkeypatch):
    backbone = {"model_type": "timm_backbone", "backbone": "resnet50"}
    transformers.DetrConfig(backbone_config=backbone, d_model=16).save_pretrained("detr")
    save_file({"other": torch.zeros(1)}, "detr/model.safetensors")
    monkeypatch.setattr("centralized.defacto.timm_names._DEPTHS", {"resnet50": [1] * 4})
    monkeypatch.setattr("centralized.defacto.timm_names.find_spec", lambda _: None)
    with pytest.raises(InputError, match="would be random"):
        without_timm("detr", "cpu")


@pytest.mark.matrix
def test_the_real_detector_finds_the_tie_on_a_portrait():
    from matplotlib.cbook import get_sample_data

    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    found = locate_evidence(portrait, "What colour is the tie?")
    ((x1, y1, x2, y2),) = found.evidence
    assert 200 < x1 < 256 < x2 < 310  # below the chin, in an image of 512 by 600 pixels
    assert 380 < y1 < 480 < y2
