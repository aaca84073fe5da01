"""The judges of maths, on model-labelled replies and on rewrites by SymPy."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sympy

from centralized.disppo import MathReward
from centralized.diverse_failure import (
    DiverseFailureReward,
    extract_answer,
    majority_vote,
    score_answers,
)
from centralized.diverse_failure.answers import gold_answer
from centralized.language import algebra
from centralized.language.equality import same_answer, unified

MATRIX = r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}"
# A right answer, its equal forms, and answers that differ from it. " ; " parts them.
BOXED = [
    (
        "3",
        r"3.0 ; x=3 ; 3 apples ; 3\text{ cm} ; \$3 ; 3\% ; \sqrt{9} ; \frac{6}{2} ; 3 times ; +3"
        r" ; 3 red apples ; 3 km per hour ; 3 cm squared ; \log_2 8 ; 3^{1} ; \text{3} ; 3 = x",
        r"3 xy ; 3xy ; 3 squared ; 3\text{ squared} ; 3 cubed ; 3 or more ; 3\text{ or more} ; 3x"
        r" ; 3 or 4 ; 3, 4 ; 3! ; -3 ; \pm 3 ; 3 million ; 3 dozen ; 3 halves ; 3\pi ; 3 pi ; 3i"
        r" ; x>3 ; \ge 3 ; at least 3 ; not 3 ; 3 abc ; 3 ab ; 3.0000001 ; 1+2 ; 1+1=3 ; 3^2 ; 2(1)"
        r" ; 3 and a half ; 3 factorial ; 3 at most ; 3\mathrm{i} ; 3_4 ; 6:2 ; 3+ ; x\neq 3 ; 3 x",
    ),
    ("y=3", r"3 ; y = 3 ; 3=y ; y=\frac{6}{2}", r"x=3 ; Y=3 ; y=4 ; y>3 ; 2y=6 ; x=\sqrt{9}"),
    ("x^3", r"x^{3} ; x\cdot x^2 ; x**3 ; x³ ; y=x^3", r"x^{2} ; y^3 ; 3x ; X^3 ; |x|^3 ; x_3"),
    ("x^2+2x+1", r"1+2x+x^{2} ; (x+1)^2 ; \left(1+x\right)^{2}", "(x-1)^2 ; x^2+2x"),
    (
        r"\frac{\sqrt{2}}{2}",
        r"\frac{1}{\sqrt{2}} ; \dfrac1{\sqrt2} ; \sqrt{2}/2 ; \frac12\sqrt2 ; 2^{-1/2} ; √2/2",
        r"0.707 ; 0.70710678 ; \sqrt{2} ; -\frac{1}{\sqrt{2}}",
    ),
    (r"\sqrt{2}+1", r"\frac{1}{\sqrt{2}-1} ; 1 + \sqrt 2", r"\sqrt{2}-1 ; \sqrt{3}"),
    ("1", r"(\sqrt2+1)(\sqrt2-1) ; \sin^2 x+\cos^2 x", r"\frac{x}{|x|} ; 1+10^{-50}"),
    ("0", r"\sqrt{8}-2\sqrt{2} ; -0", r"10^{-80} ; e^{-200} ; \emptyset ; \frac{0}{0}"),
    (r"2\pi", r"\pi\cdot 2 ; 2 \pi ; 2π ; 2\pi\text{ cm}", r"6.28 ; \pi ; 2"),
    (r"\pi r^2", r"r^{2}\pi", r"\pi R^2 ; 2\pi r"),
    (r"\frac{x}{2}", r"0.5x ; \frac{1}{2}x ; x/2", r"\frac{2}{x} ; \frac{1}{2x}"),
    ("6-5i", "-5i+6 ; 6 - 5i", "6+5i ; 6"),
    ("0.0000001", r"10^{-7} ; 1\times10^{-7}", "0.0000002 ; 0"),
    (r"\frac{1}{3}", "1/3 ; 3^{-1}", "0.333333 ; 0.33"),
    ("6x", r"2(3)x ; (2)(3x) ; \frac{4}{2}(3)x ; \binom{4}{2}x", r"2\binom{4}{1}x ; (1)(5)x"),
    ("2^{200}", "4^{100}", "2^{200}+1"),
    ("2000000", r"2 million ; 2\text{ million} ; 2\times 10^6 ; 2,000,000", "2 ; 2 billion"),
    (r"198\%", r"198 ; 198\% ; 198 percent ; 1.98", r"19.8 ; \$198 ; 1.98\%"),
    ("£5", "5 ; £5.00 ; 5 pounds", r"\$5 ; $5 ; €5 ; 5 dollars ; 5\%"),
    (r"5\text{ cm}", r"5 ; 5 centimeters ; 5cm", r"5\text{ m} ; 5 kg ; 5 inches"),
    (r"90^\circ", r"90 ; 90 degrees ; 90^{\circ}", r"90\% ; 90 radians"),
    (
        MATRIX,
        r"\begin{pmatrix}1&2\\3&4\end{pmatrix} ; \begin{bmatrix} 1 & 2\\ 3 & \frac82\end{bmatrix}"
        r" ; \left(\begin{array}{cc}1&2\\3&4\end{array}\right)",
        r"\begin{pmatrix}1&3\\2&4\end{pmatrix} ; \begin{pmatrix}1&2&3&4\end{pmatrix}",
    ),
    (
        r"\begin{pmatrix} -1/3 \\ x \end{pmatrix}",
        r"\begin{pmatrix}-\frac{1}{3}\\x\end{pmatrix} ; \begin{pmatrix}-1/3\\ x\\ \end{pmatrix}",
        r"\begin{pmatrix}x\\-1/3\end{pmatrix}",
    ),
    ("(1,2)", r"\left( 1, 2 \right) ; (1,\frac42)", r"(2,1) ; [1,2] ; (1,2] ; \{1,2\} ; (1,2,3)"),
    (r"(3,\frac{\pi}{2})", r"(3, \pi/2)", r"(\frac{\pi}{2},3) ; [3,\pi/2]"),
    ("1, -2", r"-2, 1 ; \{-2,1\} ; x=1 \text{ or } x=-2 ; 1 and -2", "1 ; 1, 2 ; 1,-2,3"),
    (r"1\pm\sqrt{19}", r"1-\sqrt{19}, 1+\sqrt{19}", r"1+\sqrt{19}"),
    ("x=1, y=2", "y=2, x=1", "x=2, y=1"),
    (r"x \le 3", r"3\geq x ; (-\infty,3] ; x\in(-\infty, 3]", r"x<3 ; y\le3 ; x\ge3 ; 3"),
    (r"(-\infty,0)\cup(1,\infty)", r"(1,\infty) \cup (-\infty,0)", r"(-\infty,0]\cup(1,\infty)"),
    ("y=2x+1", "y=1+2x ; 2x+1 ; 2x-y+1=0 ; 2y=4x+2", "x=2y+1 ; z=2x+1 ; y=2x"),
    ("xy", r"yx ; x\cdot y", "x ; x+y"),
    ("2f(x)+1", "1+2f(x)", "f(2x)+1 ; 2g(x)+1"),
    ("1000", r"1e3 ; 1000 TVs ; 1000 sq. ft. ; 1000 T-shirts", "1e4 ; 1000 x-y"),
    (r"\frac{3\sqrt{3}}{4}", r"\tfrac{3\sqrt3}4 ; 0.75\sqrt{3}", r"\frac{3}{4\sqrt3}"),
    ("3xy", "3yx ; 3 x y", "3 ; 3x"),
    (r"\text{east}", r"East ; \textbf{east}", "seat ; west"),
    ("no", "No", "on"),
    ("B", r"(B) ; \text{(B)} ; b", "C ; B, C ; B or C"),
    ("101_2", "101_{2}", "101 ; 101_3"),
    (r"4:30\text{ p.m.}", "4:30 p.m.", r"4:30\text{ a.m.} ; 2:15\text{ p.m.}"),
    (r"2\frac{1}{2}", r"2.5 ; \frac52", r"1 ; 2\cdot\frac12"),
]
IN_WORDS = [
    ("5", "The answer is 5.|So x = 5.|She needs at least 5 buses.|It is 5 more.|It takes 5h", 1),
    ("5", "2 + 3 = 5|It is not 4, it is 5.|Answer: 5 apples|He pays $5.|-> 5|It is 5%.", 1),
    ("5", "The answer is 5 or more.|It is 5 squared.|The answer is not 5.|It isn't 5|x > 5", 0),
    ("5", "Either 4 or 5|The answer is at least 5.|It is 5 million.|It is 5xy.|It is 5x", 0),
    ("5", "Between 4 and 5|It is 4 to 5 days.|5 is wrong.|Answer: 5 or more|Answer: 5 squared", 0),
    ("5", r"\boxed{4} or \boxed{5}|$\boxed{4}$, $\boxed{5}$|Answer: 4, 5|Answer: 4 or 5|√5", 0),
    ("5", r"It is \boxed{4}. No: it is \boxed{5}.|\boxed{5}, \boxed{5}", 1),
    ("y=3", "So x = 3.|Answer: x = 3|x=3", 0),
    ("y=3", "So y = 3.|Answer: y = 3|It is 3.", 1),
    ("£5", "It costs $5.|It costs €5.|Answer: 5 dollars", 0),
    ("5 cm", "It is 5 kg.|Answer: 5 m", 0),
    ("5 cm", "It is 5 cm.|It is 5.", 1),
]


def rewards(text, answer):
    """From DisPPO's reward, diverse failure's reward, and its scores."""
    diverse = DiverseFailureReward(alpha=0, group_size=1)
    return {
        *MathReward()(["?"], [text], answer=[answer]),
        *diverse(["?"], [text], [gold_answer(answer).in_full]),
        score_answers([[extract_answer(text)]], [answer]).pass_at_1,
    }


@pytest.mark.parametrize(("answer", "equal", "others"), BOXED, ids=range(len(BOXED)))
def test_equal_forms_are_paid_and_no_others(answer, equal, others):
    paid = dict.fromkeys([answer, *equal.split(" ; ")], 1) | dict.fromkeys(others.split(" ; "), 0)
    assert [f for f, due in paid.items() if rewards(rf"\boxed{{{f}}}", answer) != {due}] == []


@pytest.mark.parametrize(("answer", "texts", "due"), IN_WORDS, ids=range(len(IN_WORDS)))
def test_a_number_keeps_the_words_that_qualify_it(answer, texts, due):
    assert [text for text in texts.split("|") if rewards(text, answer) != {due}] == []


def test_sympys_rewrites_are_equal_and_its_near_misses_are_not():
    rng, (x, y) = random.Random(0), sympy.symbols("x y")
    for _ in range(8):
        a, b, c = rng.sample(range(2, 9), 3)
        for value in ((a * x - y) * (x + b) / c, a / (sympy.sqrt(11) - b)):
            forms = (value, sympy.radsimp(sympy.expand(value)), value + sympy.Rational(1, 10**12))
            right, rewritten, near = map(sympy.latex, forms)
            assert same_answer(rewritten, right)
            assert not same_answer(near, right)


def test_equal_forms_vote_together_and_collide():
    answers = ["7", "7", "x^2+1", "1+x^{2}", r"x\cdot x+1"]
    assert majority_vote(answers) == "x^2+1"
    assert score_answers([answers], ["1 + x^2"]).majority == 1
    assert score_answers([answers[2:]], ["7"]).collision == 1
    texts = [rf"\boxed{{{answer}}}" for answer in answers[1:]]
    assert DiverseFailureReward(group_size=4)(["?"] * 4, texts, [7] * 4) == [1, *[-2 / 3] * 3]
    assert unified(["x=3", "3", None, "y=3"], "y=3") == ["3", "y=3", None, "y=3"]


def test_an_endless_formula_is_wrong_in_any_thread_and_the_next_is_judged(monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(algebra, "MAX_SECONDS", 0.2)
            assert not pool.submit(same_answer, "9^{9^{9^9}}", "1").result()
        forms = [rf"\sqrt{{{n * n}}}" for n in range(20, 32)]
        assert all(pool.map(same_answer, forms, map(str, range(20, 32))))


def test_a_process_that_ended_between_formulas_costs_no_right_answer():
    assert same_answer(r"\sqrt{1681}", "41")
    algebra._WORKER._process.kill()
    algebra._WORKER._process.wait()
    assert same_answer(r"\sqrt{1764}", "42")


@pytest.mark.parametrize(
    "text",
    [
        "open('made','w')",
        r"\text{__import__('pathlib').Path('made').touch()}+1",
        "(" * 190 + "x",
        "1+" * 9999 + "x",
        "\0\ud800+1",
        r"\frac{1}{0}",
    ],
    ids=range(6),
)
def test_what_is_no_formula_is_only_wrong(text):
    assert not same_answer(text, "x+1")
    assert not Path("made").exists()
