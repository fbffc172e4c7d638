"""`wellhead agent`: run devices on this computer, now or as a service."""

import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wellhead.cli.output import fail, printable
from wellhead.cli.running import Install, UnitDir, User, check_install, device_files, run, tell

if TYPE_CHECKING:
    from wellhead.edge.pi.config import Config


class Engine(StrEnum):
    python = "python"
    micropython = "micropython"


def agent(
    files: Annotated[
        list[Path],
        typer.Argument(help="The file that `wellhead enroll` wrote; several, or a folder of them."),
    ],
    engine: Annotated[Engine, typer.Option(help="Run as a Pi, or as a board.")] = Engine.python,
    heap: Annotated[
        str | None, typer.Option(metavar="SIZE", help="MicroPython's heap: 240K, say. Default 2M.")
    ] = None,
    install: Install = False,
    user: User = None,
    unit_dir: UnitDir = None,
) -> None:
    """Run a device here, or several as their gateway, until it is interrupted."""
    from wellhead.edge.pi.table import ConfigError

    if heap is not None and engine is Engine.python:
        fail("--heap needs --engine micropython")
    check_install(install, user, unit_dir)
    if install and engine is Engine.micropython:
        fail("--install is for the Python engine")
    with tempfile.TemporaryDirectory(prefix="wellhead-agent-") as scratch:
        try:
            devices = _read(files, Path(scratch))
            if install:
                from wellhead.edge.pi import service

                print(printable(service.install(files, devices, user, unit_dir)))
            elif engine is Engine.micropython:
                _run_as_board(list(devices.values()), heap, Path(scratch))
            else:
                from wellhead.edge.pi.shell import Shell

                run(Shell(list(devices.values()), tell))
        except ConfigError as error:
            fail(error)


def _read(paths: list[Path], scratch: Path) -> "dict[Path, Config]":
    from wellhead.edge.pi.config import read_config, read_toml

    devices: dict[Path, Config] = {}
    for file in device_files(paths):
        link = read_toml(file).get("link")
        if isinstance(link, dict) and link.get("via") == "serial":
            fail(
                f"{file} describes a board on a serial port. Install it with "
                f"`wellhead flash {file}`, then run `wellhead bridge {file}`"
            )
        devices[file] = read_config(file, Path(tempfile.mkdtemp(dir=scratch)))
        if not devices[file].streams:
            tell(f"{file} has no [streams.NAME] table, so this device has nothing to read")
    return devices


def _run_as_board(configs: "list[Config]", heap: str | None, scratch: Path) -> None:
    from wellhead.edge.pi.interpreter import InterpreterError
    from wellhead.edge.pi.launcher import launch, parse_heap

    if len(configs) > 1:
        fail("a board is one device, so --engine micropython takes one file")
    try:
        status = launch(configs[0], parse_heap(heap or "2M"), scratch)
    except InterpreterError as error:
        fail(error)
    raise typer.Exit(status if status >= 0 else 128 - status)
