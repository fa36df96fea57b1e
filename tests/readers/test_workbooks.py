import sys
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from gxeflow import TableOptions, read_genotypes, read_table
from gxeflow.errors import InputError
from gxeflow.files.text import workbook

CLEAN = [["IID", "bmi", "site"], ["007", 21.125, "Zürich"], [7, None, "Bern"], ["08", -0.25, "Bern"], [9, 1e3, "Bern"]]
NOTES = [["Measured in 2019"], ["Ask the nurse", "room 4"]]


@pytest.fixture
def book(tmp_path):
    def book(edit=None, **sheets):
        written = openpyxl.Workbook()
        written.remove(written.active)
        for title, rows in sheets.items():
            sheet = written.create_sheet(title)
            for row in rows:
                sheet.append(row)
        if edit:
            edit(sheet)
        written.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return book


def edit_xml(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"] = change(members["xl/worksheets/sheet1.xml"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def assert_clean(frame):
    assert (frame.index.tolist(), frame.columns.tolist()) == (["007", "7", "08", "9"], ["bmi", "site"])
    assert_array_equal(frame.bmi, [21.125, np.nan, -0.25, 1000])
    assert frame.site.tolist() == ["Zürich", "Bern", "Bern", "Bern"]


def show_zeros(sheet):
    sheet["A2"] = 7
    sheet["A2"].number_format = "000"


LAYOUTS = {
    "plain": {"data": CLEAN},
    "title and margins": {"data": [[], [None, "Study of sample weights"], [], *([None, *row] for row in CLEAN)]},
    "empty rows and columns": {"data": [line for row in CLEAN for line in ([row[0], None, *row[1:]], [])]},
    "beside notes": {"empty": [], "notes": NOTES, "data": CLEAN},
    "numbers as text": {"data": [[None if cell is None else f" {cell}" for cell in row] for row in CLEAN]},
    "zeros by format": {"data": CLEAN, "edit": show_zeros},
    "error value": {"data": CLEAN, "edit": lambda sheet: sheet.cell(3, 2, "#N/A")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ordinary_sheets_give_the_clean_result(book, layout):
    assert_clean(read_table(book(**LAYOUTS[layout])))


def test_a_declared_size_that_is_too_small_loses_no_rows(book):
    assert_clean(read_table(edit_xml(book(data=CLEAN), lambda xml: xml.replace(b'ref="A1:C5"', b'ref="A1:B2"'))))


def test_the_decimal_mark_of_other_tables_does_not_change_numbers(book):
    path = book(data=CLEAN, edit=lambda sheet: sheet.cell(4, 2, "-0,25"))
    assert_clean(read_table(path, options=TableOptions(decimal=",")))


def test_several_tables_need_a_sheet(book):
    path = book(first=CLEAN[:3], second=CLEAN)
    with pytest.raises(InputError, match=r"set `tables\.sheet` to one of 'first', 'second'"):
        read_table(path)
    with pytest.raises(InputError, match="has no sheet 'third'"):
        read_table(path, options=TableOptions(sheet="third"))
    assert_clean(read_table(path, options=TableOptions(sheet="second")))


def test_formulas_give_their_saved_results(book):
    path = book(data=CLEAN, edit=lambda sheet: sheet.cell(5, 2, "=10*100"))
    with pytest.raises(InputError, match="cell B5: its formula has no saved result"):
        read_table(path)
    assert_clean(read_table(edit_xml(path, lambda xml: xml.replace(b"</f><v />", b"</f><v>1000</v>"))))


def test_kinds_of_cell_and_the_row_of_a_fault(book):
    header = ["ID", "case\nstatus", 'say "x"\ty', "born", "x"]
    path = book(data=[[], header, ["a", True, 0.1, datetime(1980, 1, 2), 1], ["b", False, 1e-30, None, "<0.5"]])
    frame = read_table(path, columns=["case status", 'say "x"\ty', "born"])
    assert frame.loc["a"].tolist() == [1, 0.1, "1980-01-02"] and frame.iloc[1, :2].tolist() == [0, 1e-30]
    with pytest.raises(InputError, match=r"t\.xlsx: column 'x', line 4: '<0\.5'"):
        read_table(path)


def test_genotypes_may_be_a_sheet_too(book):
    matrix = read_genotypes(book(data=[["IID", "rs1", "rs2"], ["a", 0, None], ["b", 1.5, 2]]))
    assert_array_equal(matrix.to_numpy(), [[0, np.nan], [1.5, 2]])


def test_refusals(book, write, monkeypatch):
    with pytest.raises(InputError, match="workbook is empty"):
        read_table(book(data=[]))
    with pytest.raises(InputError, match="truncated or damaged"):
        read_table(write("cut.xlsx", book(data=CLEAN).read_bytes()[:2000]))
    with zipfile.ZipFile(write("t.zip", ""), "w") as archive:
        archive.writestr("t.csv", "IID,x\na,1\n")
    with pytest.raises(InputError, match=r"not an \.xlsx workbook"):
        read_table(archive.filename)
    with pytest.raises(InputError, match="past the limit"):
        read_table(book(data=CLEAN, edit=lambda sheet: sheet.cell(7000, 16384, 1)))
    path = book(data=CLEAN)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"gxeflow\[xlsx\]"):
        read_table(path)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        read_table(path)


def test_damage_gives_a_result_or_a_message(book, write, fuzz):
    path = book(data=CLEAN)
    with zipfile.ZipFile(path) as archive:
        xml = archive.read("xl/worksheets/sheet1.xml")

    def read(damaged):
        workbook._sheet_as_text.cache_clear()  # the clock may be too coarse to tell the copies apart
        read_table(edit_xml(path, lambda _: damaged.read_bytes()))

    fuzz(write("sheet.xml", xml), read, trials=40, start=xml.index(b"<sheetData"), alphabet=b"0123456789AZ-.")
