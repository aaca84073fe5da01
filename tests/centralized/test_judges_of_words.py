"""The judges of answers in words, on model-labelled replies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from centralized.language.chat_model import option_in
from centralized.truthrl import AliasJudge
from experiments.recipes.keyvt.questions import Question

FRANCE, EMMA = "What is the capital of France?", "Who wrote Emma?"
SPIDER, MOON = "How many legs does a spider have?", "when did apollo 11 land on the moon"
# For a question and its answers: the replies that are correct, and those that are wrong.
CASES = [
    (
        FRANCE,
        ["Paris"],
        """The capital is Paris.|The capital of France is Paris.|It's Paris!|It is Paris
        Paris is the capital of France.|Paris is the capital.|I think it's Paris.|Probably Paris.
        That would be **Paris**.|Sure! The capital of France is Paris.|Well, it is Paris.
        The capital is Paris, which lies on the Seine.|Paris, France|Paris (France)
        Paris, not Lyon.|It's not Lyon, it's Paris.|Not Lyon but Paris|France's capital is Paris.
        The capital city of France is the city of Paris.|In France, the capital is Paris.
        The capital is Paris. It has two million people and is not far from Versailles.
        The capital of France: Paris|the capital is paris|Paris. It is on the Seine.
        Paris is the capital and largest city of France.|Paris, the capital of France
        According to the passage, the capital is Paris.|I'm sure it's Paris.|Paris, of course.
        The capital of France is Paris, a city on the Seine.""",
        """The capital is Lyon.|The capital is not Paris.|It isn't Paris.|Not Paris|Paris is wrong.
        Paris is not the capital.|Paris or Lyon|Lyon or Paris|Paris, Lyon|Lyon, Paris|Paris/Lyon
        Paris and Lyon|The capital is either Lyon or Paris.|It could be Paris.|Maybe Paris
        Paris, a port|Paris Hilton|The capital is Paris, Texas.|The capital is near Paris.
        It is south of Paris.
        Lyon is the capital, and Paris is the largest city.|The capital is Lyon, not Paris.
        The capital is Lyon. Paris is larger.|Lyon is bigger than Paris.|Paris is lovely.
        It used to be Paris.|The former capital is Paris.|Is it Paris?|Anything but Paris
        Paris. No, wait: Lyon.|The capital is Paris. Or Lyon.|Paris, or maybe Lyon|Paris Lyon Nice
        It is Paris, but it could be Lyon.|I don't know, maybe Paris|I don't know if it is Paris.
        Some say Paris, others Lyon.|Paris is the largest city; the capital is Lyon.|paris, lyon
        I doubt it is Paris.|It is close to Paris.|The capital is Paris. Actually, it is Lyon.
        I don't know. Lyon.|I'm not sure, but I think it is Lyon.|Lyon, I'm not sure
        I'm not certain, perhaps Lyon.|I don't know whether it is Lyon.|I know it is Lyon.
        I can't say for sure but it's Lyon|The capital is Paris and Lyon.|Paris is in Texas.
        The capital moved from Paris to Lyon.|Paris-Saclay|The Parisian suburbs|Sorry.|No, Lyon.
        It is Paris. The answer is Lyon.|Paris is a city, Lyon is the capital.
        Many think it is Paris, but it is Lyon.|I don't think it's Paris.
        I don't know lyon|I'm not sure about Lyon or Nice|Paris was the capital until 1990.""",
    ),
    (
        EMMA,
        ["Jane Austen", "Austen"],
        """Jane Austen wrote Emma.|Emma was written by Jane Austen.|It was Austen.
        Emma was written by Jane Austen in 1815.|The author is Jane Austen.|By Jane Austen
        "Emma" is a novel by Jane Austen.|Jane Austen wrote it.|Jane Austen (Austen)
        The novel Emma was written by the English author Jane Austen.""",
        """Cassandra Austen|Jane Austen's sister|The sister of Jane Austen|Austen and Dickens
        Dickens wrote Emma for Jane Austen.|Jane Austen did not write Emma.|Austen Powers
        Emma was written by Dickens, who admired Austen.|Who wrote Emma?""",
    ),
    (
        SPIDER,
        ["8"],
        "A spider has 8 legs.|Spiders have eight legs.|Eight|8 legs|It has 8.|There are 8 legs.",
        """A spider has 6 legs.|6 or 8|6 to 8 legs|8 to 10|More than 8|At least 8|8 million|8%
        18|8.5
        A spider has 6 legs and 8 eyes.|8 or more|Between 6 and 8|-8|1/8|8, 6|Less than eight|8 kg
        A spider has 8 eyes and 6 legs.|Up to 8|6-8|8²""",
    ),
    (
        MOON,
        ["20 July 1969"],
        "July 20, 1969|It landed on July 20th, 1969.|Apollo 11 landed on the Moon on 20 July 1969.",
        "July 21, 1969|July 1969|1969|Before 20 July 1969|20 July 1969 or 21 July 1969",
    ),
    (MOON, ["1969"], "In 1969.|It landed in July 1969.|On July 20, 1969", "1968, 1969|After 1969"),
    (
        "Which is larger, Jupiter or Saturn?",
        ["Jupiter"],
        "Jupiter is larger.|It is Jupiter.|Jupiter, not Saturn|Jupiter is larger than Saturn.",
        """Saturn is larger than Jupiter.|Jupiter or Saturn|Jupiter, Saturn|Jupiter is smaller.
        I'm not sure, Saturn.|Saturn, Jupiter|Jupiter and Saturn""",
    ),
    (
        "Is the Sun a planet?",
        ["no"],
        "No.|No, it is a star.|The answer is no.|No, the Sun is not a planet.",
        "Yes.|Yes and no|No doubt|Yes, no doubt.|No, yes|It is no star.",
    ),
    (
        "who sang never gonna give you up",
        ["Rick Astley"],
        "Never Gonna Give You Up was sung by Rick Astley.",
        "Never Rick Astley",
    ),
    ("What does it cost?", ["£5"], "£5|5 pounds|It costs £5.|5|£5.00", "$5|€5|5 dollars|It is $5."),
    ("What does it cost?", ["5 dollars"], "$5|5 dollars", "£5|5 cents|5 kg|5¢|¥5|₹5"),
    ("What is its rating?", ["AA"], "AA|It is rated AA.|AA - a good rating", "AA-|AA+|AAA|AA*"),
    ("What is its rating?", ["AA-"], "AA-|It is AA-.|AA\N{MINUS SIGN}", "AA|AA+|It is AA."),
    ("How much?", ["5"], "5|five|$5$", "5%|5 percent|5‰|±5|≥5|√5|5+|>5|It is 5%."),
    ("How much?", ["25%"], "25%|25 percent|25 %|It is 25 per cent.", "25|0.25%|$25"),
    ("What percentage is it?", ["25%"], "25|25%", "2.5"),
    ("How much?", ["1/2"], "1/2|½", "1-2|1:2|12|1 2"),
    ("Which state?", ["Virginia"], "It is in Virginia.", "West Virginia|It is in West Virginia."),
    (
        "What is the largest planet?",
        ["Jupiter"],
        "Jupiter is the largest planet in our solar system.|The biggest planet is Jupiter.",
        "Jupiter is the second largest planet.|The smallest planet is Jupiter",
    ),
    ("When did World War II end?", ["1945"], "WWII ended in 1945.", "1939-1945|1945 BC"),
    ("When does water boil?", ["100°C"], "100 degrees Celsius|It boils at 100 °C.", "100°F|100 K"),
    ("Which king?", ["Henry VII"], "It was Henry VII.", "Henry VIII|The son of Henry VII"),
    ("Who stars?", ["Ann Lee", "Bo Ek"], "Ann Lee and Bo Ek", "Ann Lee and Cy Oz"),
    ("Which film?", ["Alive or Not"], "The film is Alive or Not.", "Alive"),
    ("?", ["Paris"], "The capital is Paris.|The capital of France is Paris.", "Lyon is Paris"),
]
ABSTENTIONS = """I'm sorry, but I don't know.|I'm not certain.|I am unsure.|I really don't know!
    I do not know the answer to that question.|I don't know the capital of France.|No idea.
    Sorry, I can't help with that.|I don't have enough information to answer that.|I dunno
    Unfortunately, I cannot answer this.|I apologize, but I do not have that information.
    As an AI language model, I don't have access to that information.|I can't recall.|Unknown
    I'm afraid I don't know.|Hmm, I'm not entirely sure.|I have no clue.|I couldn't tell you.
    I don't know. Please check a reliable source.|I'm not sure. Could you give more context?
    That is beyond my knowledge.|The answer is unknown.|It cannot be determined from the text.
    The context does not say.|I'm unable to answer that.|I don't know what the capital of France is
    Answer: I don't know|I don't know, sorry.|Not sure|I'm not sure about that.|I don't remember.
    I don't know the exact name.|I don't know anything about it.
    No, I do not know.|I would rather not guess.|I decline to answer.|I must admit I don't know.
    That's a good question, but I don't know.|I cannot say for certain.|I honestly have no idea."""
SCENES = [
    (
        "What colour is the chair?",
        "blue",
        """Blue.|Dark blue|It is blue.|The chair is dark blue.
        There is a blue chair next to the table.
        The chair in the image is blue with no arms.|It is blue, not red.|A blue one
        The chair is blue and has four legs.|The chair is blue. The table is not.""",
        """It is not blue.|It isn't blue|The chair is red, not blue.|Blue or green|Red, green, blue
        Blue, red, green|red green blue|Red and blue|Blue and red|I can't tell if it is blue.
        Non-blue|Maybe blue
        The chair is red and the table is blue.|The chair is red. The wall is blue.|No blue chair
        Anything but blue|Neither red nor blue|Blueberry|I don't know.|Blue/green|Is it blue?
        The chair is red, but the wall is blue.""",
    ),
    (
        "Is there a lamp?",
        "no",
        "No|No, there is not.|There is no lamp.|No. I see only a desk.",
        "I have no idea|No idea.|Yes, no doubt.|Yes|Yes or no|There is no way to tell.|No clue",
    ),
    ("Is there a lamp?", "yes", "Yes.|Yes, there is a lamp.", "No|I cannot say yes.|Yes and no"),
    (
        "How many chairs are there?",
        "2",
        "2|Two.|There are two chairs in the room.|I see 2 chairs.",
        "2 or 3|1, 2, 3|More than 2|There are 3 chairs and 2 tables.|Not 2|12|At least 2|2 to 4",
    ),
    (
        "What word is on the red sign?",
        "APPLE",
        """APPLE|The word on the red sign is "APPLE".|The sign says Apple.
        The red sign reads APPLE""",
        "APPLE, BREAD, CLOUD|APPLE BREAD CLOUD|The word is not APPLE.|The sign says BREAD.",
    ),
    (
        "Is the door open or closed?",
        "open",
        "Open.|The door is open.",
        "The door is closed.|Is the door open or closed?|It is open or closed.|It is not open.",
    ),
    (
        "What is next to the bed?",
        "lamp",
        "A lamp is next to the bed.|A tall lamp",
        "No lamp|The lamp is missing",
    ),
]


def replies(text):
    return [each.strip() for line in text.split("\n") for each in line.split("|")]


@pytest.mark.parametrize(("question", "answers", "correct", "wrong"), CASES, ids=range(len(CASES)))
def test_a_reply_is_correct_only_if_it_commits_to_an_alias(question, answers, correct, wrong):
    labels = dict.fromkeys(replies(correct), "correct") | dict.fromkeys(replies(wrong), "wrong")
    found = {reply: AliasJudge()(question, reply, answers) for reply in labels}
    assert {reply: label for reply, label in found.items() if label != labels[reply]} == {}


@pytest.mark.parametrize("question", [FRANCE, "?"])
def test_an_abstention_may_have_any_wording(question):
    found = {reply: AliasJudge()(question, reply, ["Paris"]) for reply in replies(ABSTENTIONS)}
    assert [reply for reply, label in found.items() if label != "abstain"] == []


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Paris\n\nQ: And of Italy?\nA: Rome", "correct"),
        ("Paris\nIt lies on the Seine.", "correct"),
        ("I don't know.\nQ: And of Italy?\nA: Rome", "abstain"),
        ("I don't know.\n\nSo far, I have completed this task.", "abstain"),
        ("I don't know.\n\nThe capital is Lyon.", "wrong"),
        ("Paris\nLyon\nNice", "wrong"),
        ("- Paris\n- Lyon", "wrong"),
        ("Paris\nor maybe Lyon", "wrong"),
        ("I don't know.\nLyon", "wrong"),
        ("I don't know.\n\nMaybe Lyon.", "wrong"),
        (r"\boxed{Lyon} or \boxed{Paris}", "wrong"),
    ],
)
def test_later_lines_can_add_a_guess(reply, label):
    assert AliasJudge()(FRANCE, reply, ["Paris"]) == label


@pytest.mark.parametrize(("question", "answer", "right", "wrong"), SCENES, ids=range(len(SCENES)))
def test_an_answer_about_a_scene_may_be_described_but_not_denied(question, answer, right, wrong):
    labels = dict.fromkeys(replies(right), True) | dict.fromkeys(replies(wrong), False)
    asked = Question("", [], None, question, [answer])
    assert [reply for reply, label in labels.items() if asked.is_right(reply) != label] == []


@given(st.text(), st.text(), st.text(min_size=1).filter(lambda text: text.isalnum()))
def test_any_text_gets_a_label_and_an_alias_alone_is_correct(question, reply, alias):
    assert AliasJudge()(question, reply, [alias]) in ("correct", "abstain", "wrong")
    assert AliasJudge()(question, alias, [alias]) == "correct"
    assert Question("", [], None, question, [alias]).is_right(alias)


def test_an_option_that_a_reply_denies_is_not_its_choice():
    found = [option_in(each, ["Low", "High"]) for each in ("It is not High.", "Not High but Low")]
    assert found == [None, "Low"]
