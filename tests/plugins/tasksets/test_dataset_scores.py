import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollcage_dataset import scores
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
    assert scores.final_answer("".join(pieces) + "<answer>7</answer>") == "7"
