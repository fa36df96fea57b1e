"""Reading a report without a browser."""

import base64
import gzip
import html
import json
import re


def text_of(folder):
    markup = (folder / "report.html").read_text()
    markup = re.sub(r"<style>.*?</style>|<script.*?</script>|<(?!/?(a|code)\b)[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def data_of(folder, kind):
    """What the page holds for its script: each `pair`'s page, or each table's `rows`."""
    found = re.findall(rf'id="{kind}-(\w+)">(.*?)</script>', (folder / "report.html").read_text())
    return {name: json.loads(gzip.decompress(base64.b64decode(data))) for name, data in found}


def plots_of(page):
    return [plot for block in page["blocks"] for plot in block.get("plots", ())]


def words_of(page):
    return " ".join(block.get("text", "") for block in page["blocks"])


def tables_of(page):
    """Each table's rows, under their headers."""
    tables = [block["table"] for block in page["blocks"] if "table" in block]
    return {one["name"]: [dict(zip(one["headers"], row, strict=True)) for row in one["rows"]] for one in tables}
