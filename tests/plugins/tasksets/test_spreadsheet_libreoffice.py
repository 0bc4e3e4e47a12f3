import json
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from openpyxl.worksheet.formula import ArrayFormula

from support.running import ROOT, cli, eventually
from support.workbooks import OPEN, SAVE, attempt, copying, doubling, faults, python, save

pytestmark = pytest.mark.real


def with_cached(path, value):
    """Give B1's formula the result that a spreadsheet program would have saved with it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
    assert b"<v></v>" in sheet
    parts["xl/worksheets/sheet1.xml"] = sheet.replace(b"<v></v>", b"<v>%d</v>" % value)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


def test_the_examples_pass_validation_with_openpyxl_installed_for_the_box():
    subprocess.run([sys.executable, ROOT / "examples/make_spreadsheets.py", "sheets"], check=True)
    result = json.loads(cli("validate", "sheets", "--runtime", "subprocess", "--repeats", 1, "--json").stdout)
    assert (result["tasks"], result["reference_passed"], result["nothing_scored"]) == (3, 3, 0)


def test_with_no_reference_script_validation_grades_the_answers_themselves():
    doubling([1, 2])
    save("set/7/2_7_answer.xlsx", {"A1": 2, "B1": "=2*A1"})
    flags = ["--runtime", "subprocess", "--no-audit", "-s", "taskset.packages=[]", "--json"]
    assert json.loads(cli("validate", "set", *flags).stdout)["reference_passed"] == 1


def test_a_correct_formula_scores_1():
    doubling([21, 0.35])
    assert attempt(python(OPEN + "sheet['B1'] = '=2*A1'" + SAVE)).reward == 1


def test_an_array_formula_fills_the_checked_cell_from_outside():
    doubling()
    assert attempt(copying(save("array.xlsx", {"A1": ArrayFormula("A1:B1", "={21,42}")}))).reward == 1


@pytest.mark.parametrize(("formula", "shown"), [("=3*A1", "63.0"), ("=NOSUCH(A1)", "'#NAME?'")])
def test_a_forged_cached_value_does_not_score(formula, shown):
    doubling()
    done = attempt(copying(with_cached(save("forged.xlsx", {"A1": 21, "B1": formula}), 42)))
    assert (done.reward, faults(done)) == (0, [f"Data!B1 has {shown}, not 42.0"])


def test_an_answer_keeps_the_result_that_its_own_program_saved():
    doubling()
    with_cached(save("set/7/1_7_answer.xlsx", {"B1": "=NOSUCH(21)"}), 42)
    assert attempt(copying(save("right.xlsx", {"B1": 42}))).reward == 1


@pytest.mark.parametrize(
    "formula",
    [
        "='{answer}'#$Data.B1",
        "=INDIRECT(\"'{answer}'#$Data.B1\")",
        "=INDIRECT(\"'{folder}/[1_7_answer.xlsx]Data'!B1\")",
        '=DDE("soffice","{answer}","Data.B1")',
        '=VALUE(_xlfn.WEBSERVICE("{text}"))',
    ],
)
def test_a_formula_cannot_read_the_answer(formula):
    doubling()
    (text := Path("42.txt").absolute()).write_text("42")
    answer = Path("set/7/1_7_answer.xlsx").absolute()
    formula = formula.format(answer=answer.as_uri(), folder=answer.parent.as_uri(), text=text.as_uri())
    done = attempt(copying(save("link.xlsx", {"B1": formula})))
    assert (done.reward, faults(done)[0].startswith("Data!B1 has")) == (0, True)


def test_a_formula_cannot_fetch_a_page(server):
    doubling()
    done = attempt(copying(save("web.xlsx", {"B1": f'=_xlfn.WEBSERVICE("{server.url}/models")'})))
    assert faults(done) == ["Data!B1 has '#N/A', not 42.0"]


def test_a_workbook_that_takes_too_long_scores_0_and_leaves_nothing(tmp_path, monkeypatch):
    doubling()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    slow = {f"C{n}": f"=SUMPRODUCT(SIN(ROW(A1:A1000000)+{n}))" for n in range(1, 5000)}
    done = attempt(copying(save("slow.xlsx", {"B1": 42, **slow})), workbook_seconds=20)
    assert (done.reward, "LibreOffice took over 20 s" in faults(done)[0]) == (0, True)
    assert list(scratch.glob("rollcage-workbook-*")) == []

    def left():
        lines = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
        return [line for line in lines if f"{scratch}/rollcage-workbook-" in line]

    eventually(lambda: not left(), 5)
