"""DeFacto's responses, rewards, masks, evidence, readers and metrics."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from centralized.defacto import (
    Matcher,
    answer_reward,
    build_variants,
    evidence_reward,
    format_reward,
    locate_evidence,
    measure,
    parse_response,
    read_examples,
)
from centralized.defacto.boxes import agreement, iou
from centralized.defacto.masks import random_masks
from centralized.defacto.metrics import average_precision
from centralized.defacto.photos import FILL
from centralized.defacto.presentation import Presentation
from centralized.defacto.responses import write_response
from centralized.defacto.variants import rows_of
from fedlab import InputError

DOG, CAR, SIZE = [2, 2, 12, 10], [24, 4, 38, 18], (40, 20)
WORDS_ALONE = Matcher(None)


def pixels_of(boxes, size=SIZE):
    found = np.zeros(size[::-1], bool)
    for x1, y1, x2, y2 in boxes:
        found[y1:y2, x1:x2] = True
    return found


def photo(seed=0):
    return np.random.default_rng(seed).integers(0, 100, (*SIZE[::-1], 3), np.uint8)


def reply(boxes, answer="red"):
    cited = [{"Position": box, "Confidence": confidence} for box, confidence in boxes]
    return f"<bbox>{cited}</bbox><think>so</think><answer>{answer}</answer>"


@st.composite
def boxes(draw):
    x, y = (sorted(draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in SIZE)
    return [x[0], y[0], x[1], y[1]]


@given(boxes(), boxes())
def test_iou_counts_pixels(first, second):
    one, other = pixels_of([first]), pixels_of([second])
    assert iou(first, second) == pytest.approx((one & other).sum() / (one | other).sum())


def test_each_box_is_matched_once_and_only_above_one_half():
    wide, half = [2, 2, 14.5, 10], [2, 2, 7, 10]
    assert agreement([wide, DOG], [DOG]) == pytest.approx(0.8 / 2)
    assert agreement([half], [DOG]) == 0
    assert agreement([CAR], [DOG, CAR]) == 1 / 2


def test_boxes_are_read_in_falling_confidence_and_without_repeats():
    found = parse_response(reply([(DOG, 0.2), (CAR, 0.9), (DOG, 0.5)], " Red. "))
    assert (found.boxes, found.confidences) == ([tuple(CAR), tuple(DOG)], [0.9, 0.5])
    assert found.thought == "so"
    assert found.is_right(["blue", "red"])


@pytest.mark.parametrize(
    "cited",
    [
        "__import__('os').mkdir('ran')",
        "[{'Position': [1, 2, 3], 'Confidence': 1}]",
        "[{'Position': [1, 2, 3, NaN], 'Confidence': 1}]",
        "[{'Position': [1, 2, 3, 4]}]",
        "[" * 5000,
        "unknown, or [1, 2, 3, 4]",
    ],
)
def test_a_list_that_cannot_be_read_earns_nothing_and_is_not_run(cited):
    texts = [f"<bbox>{cited}</bbox><think></think><answer>unknown</answer>"] * 2
    assert evidence_reward(texts, ["positive", "counterfactual"], [[DOG]] * 2, [[]] * 2) == [0, -1]
    assert not Path("ran").exists()


def test_the_format_is_three_tags_once_each_and_in_order():
    good = reply([])
    bad = [f"Well. {good}", good + "<answer>no</answer>", good.replace("<think>so</think>", "")]
    bad.append("<think></think><bbox></bbox><answer>a</answer>")
    spaced = [{"role": "assistant", "content": good.replace("><", ">\n<")}]
    assert format_reward([good, spaced, *bad]) == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("said", "rewards"),
    [("No", [1, -1, 1]), ("north", [0, -1, 0]), ("I know", [0, -1, 0]), ("Unknown.", [-1, 1, -1])],
)
def test_only_the_word_unknown_abstains(said, rewards):
    kinds = ["positive", "counterfactual", "random"]
    assert answer_reward([reply([], said)] * 3, kinds, ["no"] * 3) == rewards


def test_the_evidence_reward_by_hand():
    texts = [reply([(box, 1) for box in own]) for own in ([DOG], [CAR], [DOG, CAR], [])]
    columns = {"evidence": [[DOG]] * 4, "others": [[CAR]] * 4}
    assert evidence_reward(texts, ["random"] * 4, **columns) == [1, -1, 0, 0]
    assert evidence_reward(texts, ["counterfactual"] * 4, **columns) == [-1, -1, -1, 1]
    with pytest.raises(InputError, match="Did you mean random"):
        evidence_reward(texts, ["randon"] * 4, **columns)


@given(st.lists(boxes(), min_size=1, max_size=3), st.lists(boxes(), max_size=3), st.integers(0, 9))
def test_a_random_mask_is_always_found_and_spares_the_evidence(evidence, others, seed):
    assume(not pixels_of(evidence).all())
    masks = random_masks(SIZE, evidence, others, np.random.default_rng(seed))
    assert masks
    assert not (pixels_of(masks) & pixels_of(evidence)).any()
    assert pixels_of(masks).sum() == sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in masks)


def test_the_variants_differ_in_their_masks_alone():
    rows = build_variants(photo(), "Which?", "red", DOG, [CAR], frame=100)
    hidden = [(np.asarray(row["image"]) == FILL).all(2) for row in rows]
    assert not hidden[0].any()
    assert (hidden[1] == pixels_of([DOG])).all()
    assert hidden[2].sum() == (hidden[2] & pixels_of([CAR])).sum() == 80
    assert [row["prompt"] for row in rows] == [rows[0]["prompt"]] * 3
    assert (rows[2]["evidence"], rows[2]["others"]) == ([[5, 10, 30, 50]], [[60, 20, 95, 90]])


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([0.1, 0.1, 0.5, 0.5], "in pixels"),
        ([20, 10, 5, 5], "not a width and a height"),
        ([0, 0, 90, 10], "leaves the image of 40 by 20"),
        ([0, 0, 40, 20], "fills the image"),
        ([1, 2, 3], "should be lists"),
    ],
)
def test_a_bad_box_is_refused(box, message):
    with pytest.raises(InputError, match=message):
        build_variants(photo(), "Which?", "red", box)


@pytest.mark.parametrize(
    ("question", "named"),
    [
        ("What is on the hot dog?", {"hot dog"}),
        ("What do the women feed the dogs?", {"person", "dog"}),
        ("What colour are the buses?", {"bus"}),
        ("Is it a category?", set()),
    ],
)
def test_a_question_names_labels_by_whole_words(question, named):
    assert WORDS_ALONE(question, ["dog", "hot dog", "person", "bus", "cat", "orange"]) == named


def test_a_word_stands_for_its_nearest_label_if_that_is_near_enough():
    vectors = {"dog": [1, 0, 0], "cat": [0.8, 0.6, 0], "puppy": [9, 1, 0], "lawn": [0.5, 0, 0.9]}
    matcher = Matcher(lambda texts: [vectors[text] for text in texts])
    assert matcher("Where is the puppy?", ["cat", "dog"]) == {"dog"}
    assert matcher("Where is the lawn?", ["cat", "dog"]) == set()


def detector(_):
    return [("dog", DOG), ("car", CAR), ("dog", [0, 12, 5, 18]), ("collar", [4, 4, 6, 6])]


def test_every_copy_is_evidence_and_what_touches_it_is_no_other():
    found = locate_evidence(photo(), "What colour is the dog?", detector, WORDS_ALONE)
    assert (found.evidence, found.others) == ([tuple(DOG), (0, 12, 5, 18)], [tuple(CAR)])
    assert not locate_evidence(photo(), "The car?", lambda _: [("car", CAR)], WORDS_ALONE).skipped


def test_a_file_names_images_beside_it_and_each_is_detected_once():
    Path("set/img").mkdir(parents=True)
    Image.fromarray(photo()).save("set/img/a.png")
    questions = ["The dog?", "The car?", "How many dogs?", "The cat?"]
    lines = [{"image": "img\\a.png", "question": q, "answer": ["red", 1]} for q in questions]
    Path("set/q.jsonl").write_text("\n".join(map(json.dumps, lines)))
    calls = []
    with pytest.warns(UserWarning, match="left out") as notes:
        found = read_examples("set/q.jsonl", lambda i: calls.append(i) or detector(i), WORDS_ALONE)
    assert [(len(each.evidence), each.answers) for each in found] == [
        (n, ["red", "1"]) for n in (2, 1)
    ]
    assert len(calls) == 1
    assert str(notes[0].message).endswith("a mask would answer the question: row 3.")
    assert str(notes[1].message).endswith("nothing that the question names: row 4.")


def test_boxes_are_those_of_the_upright_photograph():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned by a quarter, clockwise
    Image.fromarray(np.rot90(photo())).save("a.png", exif=exif)
    pd.DataFrame([{"Image": "a.png", "Question": "?", "Answer": "red", "Evidence": [CAR]}]).to_csv(
        "q.csv", index=False
    )
    intact, masked, _ = rows_of(read_examples("q.csv"), Presentation(), 0)
    assert (np.asarray(intact["image"]) == photo()).all()
    assert ((np.asarray(masked["image"]) == FILL).all(2) == pixels_of([CAR])).all()


@pytest.mark.parametrize(("drawn", "is_kept"), [(CAR, True), (DOG, False)])
def test_the_authors_masked_images_are_used_unless_they_hide_the_evidence(drawn, is_kept):
    (folder := Path("set/1")).mkdir(parents=True)
    for seed, name in enumerate(("original", "original_smask", "original_rmask")):
        Image.fromarray(photo(seed)).save(folder / f"{name}.png")
    texts = {"question": "Which?", "answer": "red", "sboxes": [DOG], "random_boxes": [drawn]}
    for name, text in (texts | {"outside_boxes": "24 4 38 18"}).items():
        (folder / f"{name}.txt").write_text(f"{text}\n")
    rows = rows_of(read_examples("set"), Presentation(frame=0), 0)
    assert (rows[0]["evidence"], rows[0]["others"]) == ([DOG], [CAR])
    assert (np.asarray(rows[2]["image"]) == photo(2)).all() == is_kept


def test_a_missing_image_is_named_with_its_row():
    with pytest.raises(InputError, match=r"row 1.*gone\.png"):
        read_examples([{"image": "gone.png", "question": "?", "answer": "a", "evidence": DOG}])


def test_the_metrics_by_hand():
    rows = build_variants(photo(), "?", "red", DOG, [CAR], frame=0) * 2
    cases = [([DOG], "red"), ([], "unknown"), ([], "unknown")]
    cases += [([CAR], "red"), ([DOG], "red"), ([DOG], "red")]
    found = measure(rows, [write_response(*case) for case in cases])
    halves = ("abstention", "false_abstention", "masked_accuracy", "blind_accuracy", "iou")
    precisions = dict.fromkeys(("ap50", "ap75", "map"), 51 / 101 / 2)
    assert found.figures() == pytest.approx(
        dict.fromkeys((*halves, "consistency"), 0.5)
        | precisions
        | {"accuracy": 1, "well_formed": 1, "reward": (3 + 3 + 0 + 1 - 1 + 3) / 6}
    )
    assert (found.table[True, True], found.table[True, False]) == (1, 1)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 4)), min_size=1, max_size=12))
def test_average_precision_follows_scikit_learns_curve(cases):
    from sklearn.metrics import precision_recall_curve

    hits, confidences = zip(*cases)
    assume(any(hits))
    pairs = [(parse_response(reply([(DOG if hit else CAR, c)])), [DOG]) for hit, c in cases]
    precision, recall, _ = (each[:-1] for each in precision_recall_curve(hits, confidences))
    recall = np.round(recall * sum(hits)) / len(cases)
    expected = [precision[recall >= level / 100].max(initial=0) for level in range(101)]
    assert average_precision(pairs, 0.5) == pytest.approx(np.mean(expected))


def test_a_parquet_file_gives_its_images_and_its_boxes():
    Image.fromarray(photo()).save("a.png")
    image = {"bytes": Path("a.png").read_bytes(), "path": None}
    row = {"image": image, "question": "The dog?", "answer": ["red"], "evidence": [CAR]}
    pd.DataFrame([row]).to_parquet("q.parquet")
    for data in ("q.parquet", pd.read_parquet("q.parquet")):
        (found,) = read_examples(data, detector, WORDS_ALONE)
        assert (found.evidence, found.photo.size) == ([tuple(CAR)], SIZE)
