"""Small data sets in SpreadsheetBench's layout, and agents for them."""

import json
from pathlib import Path

import openpyxl

from support.running import episode, using

OPEN = "import openpyxl\nbook = openpyxl.load_workbook('input.xlsx')\nsheet = book.active\n"
SAVE = "\nbook.save('output.xlsx')\n"


def save(path, cells, title="Data"):
    book = openpyxl.Workbook()
    book.active.title = title
    for name, value in cells.items():
        book.active[name] = value
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return Path(path).absolute()


def doubling(numbers=(21,), **row):
    """One task: B1 is to be twice A1."""
    for case, number in enumerate(numbers, 1):
        save(f"set/7/{case}_7_input.xlsx", {"A1": number})
        save(f"set/7/{case}_7_answer.xlsx", {"A1": number, "B1": 2 * number})
    row = {"id": 7, "instruction": "Double it.", "answer_position": "B1", "spreadsheet_path": "7"} | row
    Path("set/dataset.json").write_text(json.dumps([row]))


def python(code):
    return using("python", code=code)


def copying(path):
    return python(f"import shutil; shutil.copy({str(Path(path).absolute())!r}, 'output.xlsx')")


def attempt(*replies, **options):
    taskset = {"id": "spreadsheet", "path": "set", "packages": [], **options}
    return episode(taskset, *replies, "Done.", runtime="subprocess", retries=0)


def faults(done):
    return done.traces[0].state["faults"]
