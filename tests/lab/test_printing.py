"""The report as Chromium prints it."""

import os
import subprocess

import pytest

from orchestrator.views.reports import page
from tests.lab.prerequisites import require
from tests.views.test_reports import fabric_of
from tests.views.test_signing import crowded

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SHA256 = "5a" * 32


@pytest.mark.parametrize("paper", ["A4", "letter"])
def test_the_fullest_opening_is_one_sheet_and_the_signatures_are_on_the_last(tmp_path, paper):
    require(("chromium", "pdftotext"))
    html, pdf = tmp_path / "report.html", tmp_path / "report.pdf"
    text = page.render(crowded(), fabric_of(nodes=4, rails=2), lambda _: (), 3, SHA256)
    html.write_text(text.replace("</style>", f"@page {{ size: {paper}; }}</style>"), encoding="utf-8")
    flags = [*OFFLINE.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", "--headless", *flags, "--no-pdf-header-footer", f"--print-to-pdf={pdf}", html.as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    sheets = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], text=True).split("\f")[:-1]
    assert all(words in sheets[0] for words in ("FAIL", "Headline figures", "40 WAIVERS", SHA256))
    assert all(words in sheets[-1] for words in ("Signatures", "Accepted by", SHA256, "sha256sum"))
    assert all(f"record {SHA256[:16]}" in sheet for sheet in sheets)
