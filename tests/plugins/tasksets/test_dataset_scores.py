import json
import time
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcage_dataset import scores
from rollcage_dataset.answers import final_answer
from rollcage_dataset.choices import letter
from rollcage_dataset.equivalence import equivalent
from rollcage_dataset.numerals import last_number
from support.running import evaluate, write

CASES = {
    "exact": [
        ("Paris", " Paris\n", 1),
        ("Paris", "paris", 0),
        ("Paris", "It is Paris", 0),
        ("Paris", "<answer>Rome</answer> no: <ANSWER>\nParis</ANSWER>", 1),
        ("Paris", r"Use <answer> tags. <answer>\boxed{\text{Paris}}</answer>", 1),
        ("Paris", "<think><answer>Paris</answer></think>Rome", 0),
        ("{a}", r"\boxed{x} \boxed{{a}}", 1),
        (0, "0", 1),
        (4.0, "4", 1),
        (True, "true", 1),
        (["NYC", "New York"], "New York", 1),
    ],
    "contains": [
        ("Paris", "It is PARIS.", 1),
        ("4", "2 + 2 = 4.", 1),
        ("4", "14, -4, 4.5 or 0.4", 0),
        ("no", "I know", 0),
        ("C++", "in C++, yes", 1),
        ("東京", "首都は東京です", 1),
        ("Paris", "Not Paris. <answer>Rome</answer>", 0),
    ],
    "number": [
        ("1234.5", "From 3, it costs $1,234.50.", 1),
        ("So 9 * 2\n#### 18", r"\boxed{18} after 3 steps", 1),
        (-5, "it is \u22125", 1),
        (-5, "10-5", 0),
        (0.75, r"\frac{3}{4}", 1),
        ("1/3", "0.33333333", 1),
        ("1/3", "0.33", 0),
        (1000, "1e3", 1),
        (10000000, "10000001", 0),
        (0, "none", 0),
        (1, "1/0 " + "9" * 9000, 0),
    ],
    "choice": [
        ("B", "(b)", 1),
        ("B", "A cat is not it. The answer is **B**.", 1),
        ("B", "B. dog", 1),
        ("dog", "Dog", 1),
        (1, "Answer: B", 1),
        ("A", "A dog, I think", 0),
        ("A", "The answer is a dog", 0),
        ("A", "The answer is A because it purrs", 1),
        ("A", "The answer is A or B", 0),
        ("A", "A. cat\nB. dog", 0),
    ],
    "math": [
        (r"\frac{1}{2}", r"so \boxed{0.5}", 1),
        ("x^2+2x+1", "<answer>(x+1)^2</answer>", 1),
        (r"We get $\boxed{\sqrt{8}}$.", r"The answer is $2\sqrt{2}$", 1),
        ("3", r"\boxed{4}", 0),
        ("3", "", 0),
        *((same, same, 1) for same in (r"2\sqrt{3}", "x+1", r"\pi", "(1,2)", "no solution")),
        ("2", r"2\sqrt{3}", 0),
        ("2", "(1,2)", 0),
        ("1", "x+1", 0),
        ("2", "2abc", 0),
        ("2", r"The answer is 2\sqrt{3}.", 0),
        ("2", r"That leaves 2\sqrt{3}", 0),
        (r"\sqrt{12}", r"2\sqrt{3}.", 1),
        (r"\sqrt{12}", r"That leaves 2\sqrt{3}", 1),
        ("x+1", r"\(1 + x\)", 1),
        ("x+1", "**Answer:** 1 + x", 1),
        ("5", r"5 \text{ square feet}", 1),
        ("5", "There are 5 apples.", 1),
        ("5", "答案是 5", 1),
        ("5", "**5**", 1),
        ("1000", "1,000", 1),
        ("5", "$5", 1),
    ],
}


@pytest.mark.parametrize("score", CASES)
def test_replies_get_the_scores_that_a_reader_would_give(score):
    cases = {f"<{number}>": case for number, case in enumerate(CASES[score])}
    rows = [{"question": key, "answer": case[0], "choices": ["cat", "dog"]} for key, case in cases.items()]
    client = {"id": "scripted", "by_prompt": {key: case[1] for key, case in cases.items()}}
    run = evaluate(write("a.json", json.dumps(rows)), taskset={"score": score}, client=client, num_tasks=None)
    rewards = {e.task.prompt.split()[0]: e.reward for e in run.episodes()}
    assert [case for key, case in cases.items() if rewards[key] != case[2]] == []


CITIES = ["Paris", "London", "Rome", "London, Ontario"]
CHOSEN = {
    "B": [
        *("The correct option is B.", "Option B", "Option B: London", "B is correct.", "should be B"),
        *(r"\(B\)", r"The answer is \(B\).", "**Final Answer**\nB", "## Answer\n\nB, on the Thames"),
        *("It lies on the Thames.\n\n**B**", r"\boxed{\mathbf{B}}", r"\boxed{\textbf{(B) }London}"),
        *(r"\boxed{\text{\textbf{B}}}", "The answer is London.", "Answer: **london**, because of the river"),
        *("The answer is B, I think.", "The answer is B, I'm sure", "The answer is B and A is wrong."),
        *("Option A is wrong. Option B is correct.", "The answer is A. No, it should be B.", "I'd pick (B)"),
        *("A. Paris\nB. London\nSo B is the right answer.", "The answer is B. Another choice is A."),
    ],
    "D": ["The answer is London, Ontario."],
    None: [
        *("A city on the Thames...", "The answer is A city on the Thames", "It should be A city", ""),
        *("Option A is wrong.", "Neither A nor B is correct.", "I don't think B is correct.", "A\nB\nC"),
        *("A is correct. B is correct.", "B is not correct.", "The incorrect option is A.", "Option E"),
        *("The answer is London or Paris.", "The answer is not London.", "The answer is Londonderry."),
        *("The answer is B, C", "The answer is A and B.", "The answer is B or A really", "Vitamin B"),
        *(
            "Pick an answer:\nA. Paris\nB. London",
            "The answer is B.C. Place",
            r"\boxed{\text{A} or \text{B}}",
        ),
    ],
}


@pytest.mark.parametrize(("choice", "reply"), [(c, reply) for c in CHOSEN for reply in CHOSEN[c]])
def test_a_choice_is_found_only_where_the_reply_makes_one(choice, reply):
    assert letter(final_answer(reply), CITIES) == choice


READ = {
    "1024": ["2^{10}", "2^10", "2¹⁰", "2**10"],
    "-5": ["\u20135", "- 5", "x = - 5", "The answer is \u2013 5.", "$- 5$", "- 5."],
    "5": ["Total - 5", "She has:\n- 5 apples", "- 3\n- 4\n- 5", "x_1 = 5", "5 mol of CO_2", "2 + 3 = **5**"],
    "25": [r"25 \text{ cm}^2", "25 m^2", "25 m²", r"25\,\mathrm{m\,s^{-1}}", r"25^\circ", r"25^{\text{th}}"],
    "3e8": [r"3 \times 10^{8}", "3 x 10^8 m/s", "3\u00d710⁸", r"3\cdot10^8", "3e8"],
    "0.015": [r"1.5 \times 10^{-2}", "1.5E-2"],
    "2.5": [r"2\frac{1}{2}", r"\frac52", "5 / 2", r"\mathbf{2.5}", r"\sqrt{6.25} = 2.5"],
    None: [
        *(r"\sqrt{2}", "√2", "sqrt(2)", r"\sqrt[3]{2}", r"2\sqrt{x}", r"\sqrt{2} + 1", r"\log_2 8", "3 + 4"),
        *(r"2\pi", "2 pi", "2π", r"\pi/2", r"\frac{\pi}{2}", r"\frac{1}{\sqrt{2}}", "2^n", "2^{n+1}", "x+1"),
        *("2^0.5", "(1+2)^2", "3x^2", "e^2", "9^{99999999}", "From 3, it is 1/0"),
    ],
}


@pytest.mark.parametrize(("value", "reply"), [(value, reply) for value in READ for reply in READ[value]])
def test_a_number_is_read_whole_or_not_at_all(value, reply):
    assert last_number(reply) == (value and Fraction(value))


@pytest.mark.parametrize(
    ("score", "answer", "wrong"), [("choice", "A", "B"), ("number", "1", "2"), ("exact", "1", "2")]
)
def test_a_reply_with_no_answer_is_told_from_a_wrong_one(score, answer, wrong):
    data = write("a.csv", f"question,answer\nq,{answer}\n")
    metrics = [evaluate(data, r, taskset={"score": score}).summary["metrics"] for r in (wrong, "No idea.")]
    assert metrics == ([{}, {}] if score == "exact" else [{"no_answer": 0}, {"no_answer": 1}])


@pytest.mark.parametrize(
    "piece",
    [
        *" \n*({-1•",
        "1,000",
        "answer ",
        "answer: A or ",
        "\\text{",
        "\\frac{",
        "^{",
        "sqrt(",
        "9^999 ",
        "- \n",
    ],
)
def test_a_megabyte_of_repetition_is_read_quickly(piece):
    reply, began = piece * (2**20 // len(piece)) + "?!z z", time.process_time()
    letter(final_answer(reply), CITIES)
    last_number(final_answer(reply))
    assert time.process_time() - began < 2


def test_equal_text_is_equivalent_even_where_it_cannot_be_parsed():
    assert equivalent(r"$\unknown{ 1 ]$", r"\unknown{ 1 ]", marked=False)


def test_choices_in_columns_are_listed_in_the_prompt():
    data = write("a.csv", "question,A,B,C,answer\nq,cat,dog,,b\n")
    (done,) = evaluate(data, "B", taskset={"score": "choice"}).episodes()
    assert (done.task.prompt, done.task.answer, done.reward) == ("q\n\nA. cat\nB. dog", "B", 1)


def test_prompts_alone_can_be_run_unscored():
    summary = evaluate(write("a.csv", "question\nq\n"), taskset={"score": "none"}).summary
    assert (summary["episodes"], summary["scored"], summary["errored"]) == (1, 0, 0)


@given(st.decimals(-(10**12), 10**12, places=3), st.sampled_from(["{}", "{:,}", "so 1 + 1 is ${:,}."]))
def test_a_number_is_found_however_it_is_written(value, form):
    text = form.format(value).replace("$-", "-$")
    assert scores.number(text, str(value), tolerance=0)
    assert not scores.number(text, str(value + 1), tolerance=0)


@given(
    st.lists(st.sampled_from(["<answer>", "</answer>", "\\boxed{", "{", "}", "\\", "1", "/", "e", " ", "A"]))
)
def test_the_last_tag_wins_whatever_came_before(pieces):
    assert final_answer("".join(pieces) + "<answer>7</answer>") == "7"
