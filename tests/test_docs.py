import ast
import inspect
import re
import runpy

import pytest
from harness import ROOT

import stampede
from stampede import extend
from stampede.config.layers import preset_names

PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


@pytest.mark.parametrize("script", sorted(path.name for path in (ROOT / "docs").glob("write_*.py")))
def test_a_written_page_is_current(script, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    names = runpy.run_path(str(ROOT / "docs" / script))
    assert names["page"]() == PAGES[names["PAGE"]]


def test_every_preset_and_public_name_is_described():
    text = "".join(PAGES.values())
    assert not [name for name in [*preset_names(), *stampede.__all__, *extend.__all__] if f"`{name}`" not in text]


def test_every_call_of_a_public_function_fits_its_signature():
    blocks = re.findall(r"^```python\n(.*?)^```", "".join(PAGES.values()), re.MULTILINE | re.DOTALL)
    calls = [node for block in blocks for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Call)]
    ours = [call for call in calls if re.fullmatch(r"stampede\.\w+", ast.unparse(call.func))]
    assert ours
    for call in ours:
        keywords = {keyword.arg: keyword for keyword in call.keywords}
        inspect.signature(getattr(stampede, call.func.attr)).bind(*call.args, **keywords)


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
