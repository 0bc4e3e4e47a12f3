import json
import re
from pathlib import Path


def jsonl(name, rows):
    path = Path(name)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def questions(gold):
    return jsonl("questions.jsonl", [{"question": "What is it?", "answer": "42", "gold_ids": gold}])


def found(text):
    """The ids in a search's result, in order."""
    assert not text.startswith("Error"), text
    return re.findall(r"^id: (.*)", text, re.M)
