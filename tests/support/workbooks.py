"""Writes small workbooks. Each sheet is a list of rows, and `merged` names ranges of the first one, as "B2:B3"."""

import datetime
import io
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import xlwt
from openpyxl.utils import range_boundaries


def xlsx_bytes(sheets, merged=(), hidden=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        workbook.worksheets[0].merge_cells(cells)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def xls_bytes(sheets, merged=()):
    workbook, as_date = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for name, rows in sheets.items():
        sheet = workbook.add_sheet(name, cell_overwrite_ok=True)
        for y, row in enumerate(rows):
            for x, value in enumerate(row):
                sheet.write(y, x, value, *([as_date] if isinstance(value, datetime.date) else []))
    for left, top, right, bottom in map(range_boundaries, merged):
        workbook.get_sheet(0).merge(top - 1, bottom - 1, left - 1, right - 1)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def ods_bytes(sheets, merged=()):
    spans = {
        (
            0,
            top,
            left,
        ): f'table:number-rows-spanned="{bottom - top + 1}" table:number-columns-spanned="{right - left + 1}"'
        for left, top, right, bottom in map(range_boundaries, merged)
    }
    body = ""
    for index, (name, rows) in enumerate(sheets.items()):
        body += f'<table:table table:name="{name}">'
        for y, row in enumerate(rows, 1):
            cells = (_ods_cell(value, spans.get((index, y, x), "")) for x, value in enumerate(row or [None], 1))
            body += f"<table:table-row>{''.join(cells)}</table:table-row>"
        # LibreOffice fills a sheet up with empty cells.
        body += '<table:table-row table:number-rows-repeated="1048000">'
        body += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row></table:table>'
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    body = f"<office:body><office:spreadsheet>{body}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")
    return file.getvalue()


def _ods_cell(value, span):
    match value:
        case None:
            content = ""
        case str() if value.startswith("="):
            content = f'table:formula="of:{value}"'
        case str():
            content = f'office:value-type="string" office:string-value="{escape(value)}"'
        case bool():
            content = f'office:value-type="boolean" office:boolean-value="{str(value).lower()}"'
        case datetime.date():
            content = f'office:value-type="date" office:date-value="{value.isoformat()}"'
        case _:
            content = f'office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {content} {span}/>"
