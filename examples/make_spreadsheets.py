"""Write three tasks in SpreadsheetBench's layout, each with three test cases and a reference solution.

python examples/make_spreadsheets.py sheets
rollcage validate sheets --runtime subprocess
"""

import datetime
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from textwrap import dedent
from typing import Any

import openpyxl

Sheets = dict[str, list[list[Any]]]


def totals(random: Random) -> tuple[Sheets, Sheets]:
    head = ["Item", "Quantity", "Price", "Total"]
    rows: list[list[Any]] = [
        [item, random.randint(1, 40), random.randint(100, 2000) / 100]
        for item in ("Bolts", "Nuts", "Washers", "Rivets", "Hinges", "Springs")
    ]
    done = [[*row, row[1] * row[2] * (0.9 if row[1] >= 20 else 1)] for row in rows]
    return {"Orders": [head, *rows]}, {"Orders": [head, *done]}


def due_dates(random: Random) -> tuple[Sheets, Sheets]:
    head, days = ["Issued", "Terms", "Due"], {"short": 14, "usual": 30, "long": random.randint(45, 90)}
    rows: list[list[Any]] = [
        [datetime.date(2024, random.randint(1, 12), random.randint(1, 28)), random.choice(list(days))]
        for _ in range(8)
    ]
    done = [[issued, terms, issued + datetime.timedelta(days[terms])] for issued, terms in rows]
    table: Sheets = {"Terms": [["Terms", "Days"], *map(list, days.items())]}
    return {**table, "Open invoices": [head, *rows]}, {**table, "Open invoices": [head, *done]}


def regions(random: Random) -> tuple[Sheets, Sheets]:
    names = random.sample(["North", "South", "East", "West", "Islands"], random.randint(2, 5))
    rows: list[list[Any]] = [[random.choice(names), random.randint(1, 500)] for _ in range(30)]
    sums = [[name, sum(n for at, n in rows if at == name)] for name in sorted({row[0] for row in rows})]
    sales: Sheets = {"Sales": [["Region", "Amount"], *rows]}
    return sales, {**sales, "Summary": [["Region", "Amount"], *sums]}


@dataclass
class Problem:
    make: Callable[[Random], tuple[Sheets, Sheets]]
    kind: str
    instruction: str
    position: str
    solution: str


PROBLEMS = [
    Problem(
        totals,
        "Cell",
        "Fill in Total as quantity times price, with 10% off a line of 20 or more.",
        "D2:D7",
        """
        for n in range(2, 8):
            book["Orders"][f"D{n}"] = f"=B{n}*C{n}*IF(B{n}>=20,0.9,1)"
        """,
    ),
    Problem(
        due_dates,
        "Cell",
        "Give each open invoice its due date: the issue date plus the days that the Terms sheet allows.",
        "'Open invoices'!C2:C9",
        """
        for n in range(2, 10):
            book["Open invoices"][f"C{n}"] = f"=A{n}+VLOOKUP(B{n},Terms!A:B,2,FALSE)"
        """,
    ),
    Problem(
        regions,
        "Sheet",
        "Add a sheet named Summary with the headings of Sales, and each region's total, from A to Z.",
        "Summary!A:B",
        """
        head, *rows = book["Sales"].values
        summary = book.create_sheet("Summary")
        summary.append(head)
        for name in sorted({region for region, _ in rows}):
            summary.append([name, sum(amount for region, amount in rows if region == name)])
        """,
    ),
]


def save(sheets: Sheets, path: Path) -> None:
    book = openpyxl.Workbook()
    del book["Sheet"]
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def main(root: Path) -> None:
    index = []
    for problem in PROBLEMS:
        id = problem.make.__name__
        (folder := root / "spreadsheet" / id).mkdir(parents=True, exist_ok=True)
        for case in (1, 2, 3):
            given, answer = problem.make(Random(case))
            save(given, folder / f"{case}_{id}_input.xlsx")
            save(answer, folder / f"{case}_{id}_answer.xlsx")
        start = 'import openpyxl\n\nbook = openpyxl.load_workbook("input.xlsx")'
        (folder / "solution.py").write_text(f'{start}{dedent(problem.solution)}book.save("output.xlsx")\n')
        index.append(
            {
                "id": id,
                "instruction": problem.instruction,
                "instruction_type": f"{problem.kind}-Level Manipulation",
                "answer_position": problem.position,
                "spreadsheet_path": f"spreadsheet/{id}",
            }
        )
    (root / "dataset.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"Usage: python {sys.argv[0]} FOLDER")
    main(Path(sys.argv[1]))
