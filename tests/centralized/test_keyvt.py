import struct
from pathlib import Path

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from centralized.keyvt import (
    ImageTextScorer,
    VisionModel,
    answer,
    read_scene,
    select_tokens,
    select_views,
    transport_cost,
)
from centralized.keyvt.sinkhorn import cost_gradient, from_potential, sinkhorn
from centralized.keyvt.views import distances, segments
from experiments.claims import tiny_models
from fedlab import InputError
from fedlab.readers.image_files import opened
from tests.pretrained import hooks_on, vision_model

RNG = np.random.default_rng(0)
TURNS, CENTRES = Rotation.from_quat(RNG.standard_normal((4, 4))), RNG.standard_normal((4, 3))
POSES = np.concatenate([TURNS.as_matrix(), -TURNS.apply(CENTRES)[..., None]], 2)
IMAGES = [*map(opened, RNG.integers(256, size=(4, 56, 56, 3), dtype=np.uint8))]
FEATURES = RNG.standard_normal((6, 12))[np.arange(60) % 6] + 0.3 * RNG.standard_normal((60, 12))
EVERY_MODEL = pytest.mark.parametrize("name", ["llava", "idefics3", "qwen2_5_vl", "onevision"])


def along_a_line(places):
    poses = np.tile(np.eye(4), (len(places), 1, 1))
    poses[:, 0, 3] = places
    return poses


def test_distance_is_metres_plus_radians_in_either_convention():
    angles = (TURNS[0].inv() * TURNS).magnitude()
    expected = 2 * np.linalg.norm(CENTRES - CENTRES[0], axis=1) + angles
    outwards = np.concatenate([TURNS.inv().as_matrix(), CENTRES[..., None]], 2)
    np.testing.assert_allclose(distances(POSES, "w2c", 2), expected, atol=1e-12)
    np.testing.assert_allclose(distances(outwards, "c2w", 2), expected, atol=1e-12)


def test_segments_and_quotas_by_hand():
    found = segments(np.array([0, 1.2, 1.5, 0.96, 2.1, 0.3, 0.9]))
    assert [each.tolist() for each in found] == [[0, 1, 2, 3, 4], [5, 6]]
    poses = along_a_line([0, 0, 0, 0, 1, 1, 1, 1, 2, 2])
    # Weights 1.5 * 2, 0.75 * 2 and 0.1 * sqrt(2), so quotas of 2.59, 1.29 and 0.12.
    relevance = [0, 1, 0.4, 0.6, 0.5, 0.1, 0.2, 0.2, 0.05, 0.05]
    assert select_views(poses, relevance, 4).tolist() == [1, 2, 3, 4]
    assert select_views(poses, np.ones(10), 5).tolist() == [1, 3, 5, 7, 9]


@pytest.mark.parametrize("seed", range(5))
def test_the_views_do_not_depend_on_the_unit_of_length(seed):
    rng = np.random.default_rng(seed)
    turns = Rotation.from_rotvec(np.cumsum(rng.normal(0, 0.05, (40, 3)), 0))
    centres, relevance = np.cumsum(rng.normal(0.1, 0.1, (40, 3)), 0), rng.random(40) ** 4

    def found(scale, **options):
        poses = np.concatenate([turns.as_matrix(), -turns.apply(scale * centres)[..., None]], 2)
        count = len(segments(distances(poses, **options)))
        return count, select_views(poses, relevance, 8, **options).tolist()

    assert found(0.05) == found(1) == found(20) == found(1e6)
    assert found(1)[0] >= 3
    assert found(0.05, translation_weight=1)[0] < found(1, translation_weight=1)[0]


def test_neither_rounding_on_a_tripod_nor_one_misplaced_camera_sets_the_scale():
    poses = np.concatenate([TURNS.as_matrix(), -TURNS.apply(CENTRES[0])[..., None]], 2)
    angles = (TURNS[0].inv() * TURNS).magnitude()
    np.testing.assert_allclose(distances(poses.astype(np.float32)), angles, atol=1e-5)
    assert len(segments(distances(along_a_line([*range(30), 1e4])))) >= 3


@given(st.lists(st.floats(0, 5), min_size=1, max_size=25), st.integers(1, 30), st.integers(0, 99))
def test_views_are_exact_in_order_and_blind_to_the_scores_scale(places, k, seed):
    relevance = np.random.default_rng(seed).integers(0, 4, len(places))
    chosen = select_views(along_a_line(places), relevance, k).tolist()
    assert chosen == sorted(set(chosen))
    assert len(chosen) == min(k, len(places))
    assert select_views(along_a_line(places), 4 * relevance - 9, k).tolist() == chosen


@pytest.mark.parametrize(
    ("poses", "relevance", "message"),
    [
        (POSES * np.nan, [0] * 4, "Pose 0 is not"),
        (along_a_line([0, 2]).mT, [0, 1], "Pose 1 is not"),
        (POSES[:, :, :3], [0] * 4, "should be"),
        (POSES, [0] * 3, "4 finite numbers"),
    ],
)
def test_bad_poses(poses, relevance, message):
    with pytest.raises(InputError, match=message):
        select_views(poses, relevance, 2)


@pytest.mark.parametrize(("epsilon", "size"), [(0.1, 1), (0.001, 0.05)])
def test_the_plan_is_pots_also_where_its_kernel_would_underflow(epsilon, size):
    cost = torch.tensor(1 + size * np.random.default_rng(0).random((50, 10)))
    options = {"method": "sinkhorn_log", "stopThr": 1e-8}
    expected = ot.sinkhorn(ot.unif(50), ot.unif(10), cost.numpy(), epsilon, **options)
    np.testing.assert_allclose(sinkhorn(cost.float(), epsilon, 1000, 1e-5), expected, atol=1e-5)


def test_the_cost_is_that_of_the_best_assignment():
    square = np.tile(cdist(FEATURES, FEATURES[:8], "cosine"), (2, 15))
    expected = square[linear_sum_assignment(square)].mean()
    assert transport_cost(FEATURES, np.arange(8)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("epsilon", [0.3, 0.05])
def test_the_gradient_of_the_plans_cost_is_that_of_finite_differences(epsilon):
    def total(cost):
        options = {"method": "sinkhorn_log", "stopThr": 1e-13, "numItermax": 10**5}
        return (ot.sinkhorn(ot.unif(5), ot.unif(3), cost, epsilon, **options) * cost).sum()

    cost = np.random.default_rng(0).random((5, 3))
    expected = [
        (total(cost + h) - total(cost - h)) / 2e-5 for h in 1e-5 * np.eye(15).reshape(15, 5, 3)
    ]
    plan = sinkhorn(cost := torch.tensor(cost), epsilon, 10**4, 1e-10)
    np.testing.assert_allclose(cost_gradient(plan, cost, epsilon).ravel(), expected, atol=1e-3)
    assert np.abs(plan.numpy().ravel() - expected).max() > 5e-3  # the plan alone is not it


def test_a_plans_potential_gives_that_plan_again_in_one_step():
    cost = torch.tensor(np.random.default_rng(0).random((20, 6)))
    plan, potential = from_potential(cost, 0.02, 10**4, torch.zeros(6), 1e-9)
    torch.testing.assert_close(from_potential(cost, 0.02, 1, potential)[0], plan)
    assert (sinkhorn(cost, 0.02, 1) - plan).abs().max() > 0.01


def test_tokens_in_a_narrow_cone_are_chosen_better_than_at_a_fixed_epsilon_or_unmoved():
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((8, 32))[rng.integers(8, size=128) * rng.integers(2, size=128)]
    features = 3 + centres + 0.5 * rng.standard_normal((128, 32))
    ours, fixed, unmoved = (
        sum(transport_cost(features, select_tokens(features, 32, seed=n, **own)) for n in range(3))
        for own in ({}, {"epsilon": 0.1}, {"steps": 0})
    )
    assert ours < min(fixed, unmoved)


def test_shuffled_clusters_stay_covered_also_in_inference_mode_and_half_precision():
    order = np.random.default_rng(1).permutation(60)
    with torch.inference_mode():
        kept = select_tokens(torch.tensor(FEATURES[order]).bfloat16(), 24)
    assert set(order[kept] % 6) == set(range(6))
    assert select_tokens(np.ones((9, 2)), 5).size == 5


@EVERY_MODEL
def test_the_full_budget_answers_as_generate_does(name):
    model = vision_model(name)
    inputs = model.inputs(IMAGES, "Why?")
    new = model.model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :]
    prompt, seen = model.prompt(IMAGES, "Why?"), []
    with model.model.lm_head.register_forward_hook(lambda *call: seen.append(call[2].argmax())):
        text = model.generate(prompt, 6)[0]
    assert torch.stack(seen).equal(new)
    assert answer(model, IMAGES, POSES, "Why?", keep=1, max_tokens=6).text == text
    assert len(model.prompt(IMAGES[:1], "Why?").visual) == len(prompt.visual) / 4


@EVERY_MODEL
def test_pruning_is_the_model_with_the_dropped_tokens_masked(name):
    model, before = vision_model(name), hooks_on(vision_model(name))
    found = answer(model, IMAGES, POSES, "Why?", 2, 0.3, scorer=[0, 3, 1, 4], max_tokens=1)
    inputs = model.inputs([IMAGES[n] for n in found.views], "Why?")
    mask, is_visual = inputs["attention_mask"], inputs["input_ids"] == 2
    mask[is_visual] = torch.tensor(np.concatenate(found.masks)).long()
    positions = model.prompt([IMAGES[n] for n in found.views], "Why?").positions
    positions = mask.cumsum(1) - 1 if positions is None else positions
    assert (found.views.tolist(), found.tokens) == ([1, 3], int(0.3 * is_visual.sum()))
    assert hooks_on(model) == before
    torch.testing.assert_close(
        found.logits, model.model(**inputs, position_ids=positions).logits[0, -1], atol=1e-4, rtol=0
    )


def test_a_model_with_a_cache_of_its_own_kind_answers_without_thinking():
    import transformers

    model, processor = tiny_models.vision_model("llava")
    model.config.text_config = tiny_models.text_config(
        "lfm2", vocab_size=320, layer_types=["conv", "full_attention", "conv"]
    )
    torch.manual_seed(0)
    hybrid = transformers.AutoModelForImageTextToText.from_config(model.config).eval()
    processor.chat_template += "{{ '!' if enable_thinking is false else '<think>' }}"
    model = VisionModel(hybrid, processor)
    ids = (inputs := model.inputs(IMAGES, "Why?"))["input_ids"][0]
    assert processor.decode(ids).endswith("Why?:!")
    new = hybrid.generate(**inputs, max_new_tokens=6)[0, len(ids) :]
    expected = processor.decode(new, skip_special_tokens=True).strip()
    assert model.generate(model.prompt(IMAGES, "Why?"), 6)[0] == expected


def test_a_views_tokens_know_their_grid():
    wide = IMAGES[0].resize((224, 56))  # whose 16 tokens are no square under Qwen
    found = [vision_model(name).grid(wide) for name in ("llava", "onevision", "qwen2_5_vl")]
    assert found == [(4, 4), (4, 4), (2, 8)]


def test_the_models_own_relevance_is_its_log_odds_and_each_view_is_encoded_once():
    model, encoded = VisionModel(*tiny_models.vision_model("llava")), []
    model.model.model.vision_tower.register_forward_pre_hook(lambda _, x: encoded.append(len(x[0])))
    found = [answer(model, IMAGES, POSES, "Why?", 2, max_tokens=1) for _ in range(2)][1]
    assert encoded == [4]
    asking = "Question: Why?\nDoes this image show what the question asks about? Answer Yes or No."
    logits = model.model(**model.inputs(IMAGES[2:3], asking)).logits[0, -1].detach()
    yes, no = model.processor.tokenizer.convert_tokens_to_ids(["Y", "N"])
    assert found.relevance[2] == pytest.approx(float(logits[yes] - logits[no]), abs=1e-4)


def test_a_model_that_reads_more_than_the_tokens_and_a_long_prompt_are_refused():
    model, processor = tiny_models.vision_model("llava")

    def peek(_, __, given, output):
        output.logits[..., :99] += "pixel_values" in given

    model.register_forward_hook(peek, with_kwargs=True)
    with pytest.raises(InputError, match="reads more of a view than its tokens"):
        VisionModel(model, processor)
    assert not model.get_decoder()._forward_pre_hooks
    for question, message in (("a" * 1000, "reads at most 1,024"), ("<image>?", "mark for an")):
        with pytest.raises(InputError, match=message):
            answer(vision_model("llava"), IMAGES, POSES, question, keep=1)


def test_a_clip_model_scores_the_views():
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(
        text_config=sizes | {"vocab_size": 264, "eos_token_id": 2, "bos_token_id": 0},
        vision_config=sizes | {"image_size": 32},
    )
    eyes, tokenizer = vision_model("llava").processor.image_processor, tiny_models.byte_tokenizer()
    model, processor = transformers.CLIPModel(config), transformers.CLIPProcessor(eyes, tokenizer)
    inputs = processor(text=["Why?"], images=IMAGES, return_tensors="pt")
    scorer = ImageTextScorer(model.eval(), processor, batch_size=3)
    expected = model(**inputs).logits_per_image[:, 0].detach()
    np.testing.assert_allclose(scorer(IMAGES, "Why?"), expected, atol=1e-4)
    with pytest.raises(InputError, match="does not score images"):
        ImageTextScorer(vision_model("llava").model, processor)


def put(name, content=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("RGB", (2, 2)).save(name)
    else:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def spaced(*arrays):
    return " ".join(map(str, np.concatenate([*map(np.ravel, arrays)]).tolist()))


def write_scene(kind):
    """Its files list the views backwards, and their names sort otherwise by letter."""
    lines, binary = [], struct.pack("<Q", 4)
    for n, pose, turn in reversed(list(zip((1, 2, 10, 11), POSES, TURNS))):
        motion = [*np.roll(turn.as_quat(), 1), *pose[:, 3]]
        outwards = np.linalg.inv(np.r_[pose, [[0, 0, 0, 1]]])
        if kind in ("scannet", "sens"):
            image, matrix = {
                "scannet": (f"color/{n}.jpg", f"pose/{n}.txt"),
                "sens": (f"frame-{n}.color.jpg", f"frame-{n}.pose.txt"),
            }[kind]
            put(f"s/{image}")
            put(f"s/{image}".replace("color.jpg", "depth.pgm").replace("jpg", "png"))
            put(f"s/{matrix}", "\r\n".join(map(spaced, outwards)))
        elif kind == "middlebury":
            put(f"s/v{n}.png")
            lines.append(f"v{n}.png {spaced(np.eye(3), pose[:, :3], pose[:, 3])}")
        else:
            put(f"s/images/my v{n}.png")
            lines += [f"{n} {spaced(motion)} 1 my v{n}.png", "1.5 2e1 -1 " * (n % 2 * 4)]
            binary += struct.pack("<I7dI", n, *motion, 1) + f"my v{n}.png\0".encode()
            binary += struct.pack("<Q", n) + struct.pack("<ddq", 1, 2, -1) * n
    if kind == "middlebury":
        put("s/v_par.txt", "\n".join(["4", *lines, ""]))
    elif kind in ("txt", "bin"):
        text = "\n".join(["# Image list", *lines])
        put(f"s/sparse/0/images.{kind}", text if kind == "txt" else binary)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", ["scannet", "sens", "middlebury", "txt", "bin"])
def test_every_format_gives_the_same_poses(kind):
    write_scene(kind)
    np.testing.assert_allclose(read_scene("s").poses, POSES, atol=1e-12)


def test_a_frame_that_scannet_lost_is_left_out():
    write_scene("scannet")
    put("s/pose/2.txt", "-inf " * 16)
    with pytest.warns(UserWarning, match=r"left out: 2\.jpg"):
        assert [image.stem for image in read_scene("s").images] == ["1", "10", "11"]


@pytest.mark.parametrize(
    ("kind", "name", "change", "message"),
    [
        ("bin", "sparse/0/images.bin", lambda b: b[:-3], "cut short"),
        ("txt", "sparse/0/images.txt", lambda b: b.replace(b"v2.", b"v3."), "missing.*v3"),
        ("middlebury", "v_par.txt", lambda b: b"5" + b[1:], "announces 5"),
        ("scannet", "pose/1.txt", lambda b: b.replace(b".", b","), "decimal points"),
        ("scannet", "pose/1.txt", lambda b: b"2 " * 16, "not a rotation"),
    ],
)
def test_damaged_scenes(kind, name, change, message):
    write_scene(kind)
    put(f"s/{name}", change(Path("s", name).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_scene("s")


@EVERY_MODEL
def test_an_answers_log_probs_are_those_with_which_it_was_generated(name):
    model, seen = vision_model(name), []
    prompt = model.prompt(IMAGES, "Why?").keeping([0, 2, 3])
    with model.model.lm_head.register_forward_hook(lambda *call: seen.append(call[2][0, -1])):
        tokens = model.greedy(prompt, 5)[0]
    expected = torch.stack(seen).double().log_softmax(1)
    assert len(tokens) > 1
    torch.testing.assert_close(model.log_probs(prompt, tokens), expected, atol=1e-4, rtol=0)
