"""DeFacto's responses, rewards, masks, evidence, readers and metrics."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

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
from centralized.defacto.photos import FILL, Photo
from centralized.defacto.presentation import Presentation
from centralized.defacto.responses import write_response
from centralized.defacto.splits import marked_sides, originals
from centralized.defacto.variants import rows_of
from experiments.recipes.defacto.protocol_1 import Protocol1Example
from fedlab import InputError

DOG, CAR, SIZE = [2, 2, 12, 10], [24, 4, 38, 18], (40, 20)
BIG = [5, 2, 35, 18]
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


def patches_of(boxes):
    labels, _ = ndimage.label(pixels_of(boxes), np.ones((3, 3)))
    return sorted(
        (labels[at] == n).tolist() for n, at in enumerate(ndimage.find_objects(labels), 1)
    )


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_a_random_mask_has_the_evidences_patches_and_spares_it(count):
    rng, fitted = np.random.default_rng(count), 0
    for _ in range(60):
        corners = rng.integers(0, np.subtract(SIZE, 1), (count + 2, 2))
        ends = np.minimum(corners + rng.integers(1, (60 // count, 20), corners.shape), SIZE)
        evidence, others = (each.tolist() for each in np.split(np.c_[corners, ends], [count]))
        masks = random_masks(SIZE, evidence, others, rng)
        assert bool(masks) == bool(random_masks(SIZE, evidence, [], rng))
        assert not (pixels_of(masks) & pixels_of(evidence)).any()
        assert not masks or patches_of(masks) == patches_of(evidence)
        fitted += bool(masks)
    assert fitted > 30


@given(boxes(), st.lists(boxes(), max_size=2))
def test_one_box_gets_its_mask_exactly_if_it_fits_beside_itself(box, others):
    x1, y1, x2, y2 = box
    fits = max(x1, SIZE[0] - x2) >= x2 - x1 or max(y1, SIZE[1] - y2) >= y2 - y1
    assert bool(random_masks(SIZE, [box], others, np.random.default_rng(0))) == fits


def test_evidence_without_room_for_its_twin_is_only_shown_intact():
    rows = [{"image": photo(), "question": "?", "answer": "a", "evidence": e} for e in (BIG, DOG)]
    with pytest.warns(UserWarning, match="1 of 2 examples are only shown intact.*row 1"):
        found = rows_of(read_examples(rows), Presentation(), 0)
    assert [row["variant"] for row in found] == ["positive", "positive", "counterfactual", "random"]
    with pytest.warns(UserWarning, match="only shown intact"):
        assert len(build_variants(photo(), "?", "a", BIG)) == 1


def landscape(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((320, 240), Image.Resampling.BICUBIC)


def test_a_resized_or_recompressed_image_is_a_copy_and_a_like_one_is_not():
    landscape(0).save("a.jpg", quality=40)
    edited, flat = landscape(0), [Image.new("RGB", SIZE, (n, 0, 0)) for n in (0, 1)]
    edited.paste("white", (100, 100, 140, 140))
    images = [landscape(0), "a.jpg", landscape(0).resize((107, 80)), landscape(1), edited, *flat]
    first, *keys = originals(map(Photo.of, images)).values()
    assert [key == first for key in keys] == [True, True, False, False, False, False]
    assert len(set(keys)) == 5


def test_the_many_images_of_one_form_are_no_copies():
    forms = [landscape(0) for _ in range(12)]
    for number, form in enumerate(forms):
        form.putpixel((number, 0), (0, 0, 0))
    assert len(set(originals(map(Photo.of, forms)).values())) == 12


@pytest.mark.filterwarnings("ignore:.* rows are not trained on")
@pytest.mark.parametrize(
    ("marks", "sides"),
    [
        (["train", " Test", "", ""], ([0, 2], [1])),  # the last is a question on the tested image
        (["test", "train", "val", "train"], ([1, 3], [0])),
        (["validation", "train", "train", "train"], ([1, 2, 3], [0])),
        (["train"] * 4, None),
        (["test"] * 4, None),
        ([1, 2, 1, 2], None),
    ],
)
def test_a_column_split_gives_the_sides(marks, sides):
    rows = [
        {"image": photo(seed), "question": str(n), "answer": "a", "evidence": DOG, "split": mark}
        for n, (seed, mark) in enumerate(zip([0, 1, 2, 1], marks))
    ]
    found = marked_sides(read_examples(rows))
    assert (found and tuple([int(each.question) for each in own] for own in found)) == sides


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


def test_the_authors_folders_get_equal_masks_in_place_of_their_own():
    (folder := Path("set/1")).mkdir(parents=True)
    for seed, name in enumerate(("original", "original_smask", "original_rmask")):
        Image.fromarray(photo(seed)).save(folder / f"{name}.png")
    texts = {
        "question": "\u0427\u0442\u043e?",
        "answer": "red",
        "sboxes": [DOG],
        "random_boxes": [CAR],
    }
    for name, text in (texts | {"outside_boxes": "24 4 38 18"}).items():
        (folder / f"{name}.txt").write_text(f"{text}\n", "cp1251")
    (example,) = read_examples("set", encoding="cp1251")
    rows = rows_of([example], Presentation(frame=0), 0)
    assert (example.question, rows[0]["others"]) == (texts["question"], [CAR])
    assert [(np.asarray(row["image"]) == FILL).all(2).sum() for row in rows] == [0, 80, 80]
    resumed = rows_of([Protocol1Example.like(example, True)], Presentation(), 0)
    assert (np.asarray(resumed[2]["image"]) == photo(2)).all()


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
