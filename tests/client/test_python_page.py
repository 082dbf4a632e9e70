import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_pages_examples_run_in_order(embedded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    code = code.replace("http://127.0.0.1:8000", embedded.url).replace('"tickets"', '"page"')
    exec(code, {})
    assert capsys.readouterr().out.split() == ["delivery", "billing", "True", "login", "True"]
