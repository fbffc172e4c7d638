"""The image for small heaps is rewritten, linked and paged. It must do what the plain one does."""

import struct
from itertools import pairwise

import pytest

from tests.board.lockstep import Board
from tests.board.test_memory_bound import STAGES
from tests.edge.agent.bench import planned
from wellhead.protocol.cost import memory_bytes

CRAMPED_KB, PAGED_KB, LINKED_KB, PLAIN_KB = 135, 180, 255, 400  # a heap for each kind of image
SENSOR = """\
n = 0
def read():
    global n
    n += 1
    return {"value": n * 7919 % 1009 + 0.5, "name": "n%d" % (n % 7), "x": n, "y": n + 0.75}
"""
STREAM = '[streams.s]\ndriver = "python"\nfile = "own.py"\nrate = 100\n'
# What drivers import, and never call here.
ONLY_IMPORTED = (
    "machine.PWM = machine.mem32 = machine.ADC.CORE_TEMP = None;"
    "import sys; sys.modules.update(rp2=machine, tls=machine)"
)


def results_with(interpreter, folder, heap_kb):
    folder.mkdir()
    (folder / "own.py").write_text(SENSOR)
    with Board(interpreter, folder, heap_kb) as board:
        board.flash(STREAM)
        board.heap_bytes = PLAIN_KB << 10  # so that only the image differs
        board.power_on()
        board.until(lambda: board.heartbeat)
        for stage in STAGES:
            fields = planned(f"r = s |> {stage.replace('1h', '300ms')} |> store")
            if memory_bytes(fields["plan"], 4) < 30_000:
                board.push(fields)
                board.run(1200, 100)
                assert "failed" not in board.status(), board.status()
        board.send("remove", policy="p")
        board.run(600)
        return [(t, sorted(record.items())) for _, t, record in board.results]


def test_every_stage_gives_the_same_results_from_each_image(micropython32, tmp_path):
    plain = results_with(micropython32, tmp_path / "plain", PLAIN_KB)
    assert len(plain) > 500
    for heap_kb in (LINKED_KB, PAGED_KB, CRAMPED_KB):
        assert results_with(micropython32, tmp_path / str(heap_kb), heap_kb) == plain, heap_kb


def count_pages(book):
    """The classes' tables, which follow the pages, are not .mpy files."""
    starts = struct.unpack_from(f"<{struct.unpack_from('<I', book)[0] // 4}I", book)
    return sum(book[start:end].startswith(b"M") for start, end in pairwise(starts))


@pytest.mark.parametrize("heap_kb", [CRAMPED_KB, PAGED_KB])
def test_every_page_and_module_loads(micropython32, tmp_path, heap_kb):
    with Board(micropython32, tmp_path, heap_kb) as board:
        board.flash("")
        board.heap_bytes = 1 << 20  # no board loads all its drivers and stages
        board.power_on(ONLY_IMPORTED)
        root = board.folder / "flash"
        pages = count_pages(next(root.rglob("pages.bin")).read_bytes())
        assert pages > 100 and board.value(f"all(callable(_page(n)) for n in range({pages}))")
        for path in sorted(root.glob("wellhead/**/*.mpy")):
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            board.do(f"__import__({name!r}); _drop_pages()")
