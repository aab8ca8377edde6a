import sys

from support.xla import write


def test_a_report_of_another_tool_is_kept_and_a_stale_one_is_not(jaxci, tmp_path):
    write(tmp_path, {"t_test.py": "def test_it(): pass", "out/report.html": "pytest-html"})
    page, arguments = tmp_path / "out/report.html", ["suite", "t_test.py", "--results-dir=out"]
    jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "JAXCI_CACHE_DIR": str(tmp_path / "c")}
    assert "is not jaxci's" in jaxci(*arguments).stderr
    assert "--output" in jaxci("report", "out", status=2).stderr
    assert page.read_text() == "pytest-html"

    page.unlink()
    jaxci(*arguments)
    assert "PASSED" in page.read_text()
    jaxci(*arguments, "--python=/no/such/python", status=2)
    assert not page.exists()


def test_a_directory_without_results_is_refused(jaxci, tmp_path):
    assert "holds no results" in jaxci("report", ".", status=2).stderr
    write(tmp_path, {"comparison.json": "{"})
    assert "comparison.json is damaged" in jaxci("report", ".", status=2).stderr
