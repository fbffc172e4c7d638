"""The language's cases, on an engine that has been shortened, linked and paged as for a board."""

import ast
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import test_cases
from wellhead.edge.flash import image
from wellhead.edge.pi.launcher import probe
from wellhead.simulator.replay import interpreter, rig

_RIG = "wellhead.edge.micropython.rig"
# As the agent does, it ends the frequent collections that an image starts with.
_START = f"from {_RIG} import main; import gc; gc.threshold(-1); main()"


@pytest.fixture(scope="module")
def folder(micropython32, tmp_path_factory):
    """The smallest heap's image. The replay's rig is built into it, and so has the same names."""
    source = Path(rig.__file__).read_text() + "\ndef main():\n    serve()\n"
    # A page can use what its module took from a linked one, but not that module as a whole.
    source = source.replace("cbor.", "").replace(" import cbor", ".cbor import dumps, loads")
    sources = image._sources
    commands = {name for name in vars(rig.Rig) if name.startswith("_do_")}
    target = replace(probe(micropython32, 1 << 20), heap_bytes=112_000)
    with pytest.MonkeyPatch.context() as patch:
        more = {_RIG: image.strip_types(ast.parse(source))}
        patch.setattr(image, "_sources", lambda scratch: sources(scratch) | more)
        patch.setattr(image, "_USED_FROM_OUTSIDE", image._USED_FROM_OUTSIDE | commands)
        files = image.build_image(target)
    assert any(path.endswith("pages.bin") for path in files)
    folder = tmp_path_factory.mktemp("image")
    image.write_image(files | {"start.py": _START.encode()}, folder)
    return folder


@pytest.mark.parametrize("case", test_cases.CASES)
def test_case(case, folder, micropython32, tmp_path, request, monkeypatch):
    monkeypatch.setenv("WELLHEAD_MICROPYTHON", micropython32)
    monkeypatch.setattr(interpreter, "stage_modules", lambda _: f"{folder}:.frozen")
    monkeypatch.setattr(interpreter, "rig", SimpleNamespace(__file__=folder / "start.py"))
    monkeypatch.setattr(interpreter, "_HEAP", "4M")  # the pager often sweeps it all
    monkeypatch.setattr(test_cases, "TOLERANCE", 1e-4)
    test_cases.test_case(case, "micropython", tmp_path, request)
