import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dsv41sim"


def named_modules(node, package):
    """For each thing that a node imports, the modules that it may be, the innermost first."""
    match node:
        case ast.Import(names=names):
            return [[each.name] for each in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            base = resolve_name("." * level + (module or ""), package)
            return [[f"{base}.{each.name}", base] for each in names]
        case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=name)]):
            return [[name]]
    return []


def import_cycle(root):
    """The modules of one cycle, or none. Imports in functions and under TYPE_CHECKING count too."""
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    imports = {}
    for name, path in files.items():
        package = ".".join(path.parent.relative_to(root.parent).parts)
        named = [
            each for node in ast.walk(ast.parse(path.read_text())) for each in named_modules(node, package)
        ]
        imports[name] = {next(filter(files.__contains__, each), None) for each in named} - {None, name}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_module_imports_itself_through_others():
    cycle = import_cycle(PACKAGE)
    assert not cycle, " imports ".join(cycle)


@pytest.mark.parametrize(
    "back",
    [
        "import shop.a",
        "from . import a",
        "if TYPE_CHECKING:\n    from shop.a import Thing",
        "def f():\n    from .a import thing",
        "import_module('shop.a')",
    ],
)
def test_every_kind_of_import_closes_a_cycle(tmp_path, back):
    root = tmp_path / "shop"
    root.mkdir()
    for name, text in {"__init__": "", "a": "from shop import b", "b": ""}.items():
        (root / f"{name}.py").write_text(text)
    assert not import_cycle(root)
    (root / "b.py").write_text(back)
    assert set(import_cycle(root)) == {"shop.a", "shop.b"}
