"""Shell completion: its script, and the names of a running aggregator's policies and devices."""

import os
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from enum import StrEnum
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from typer.models import ArgumentInfo, ParameterInfo

from wellhead.cloud.model.errors import RefusedError

if TYPE_CHECKING:
    from wellhead.cloud.client.naming import Named

REQUEST = "_WELLHEAD_COMPLETE"  # Typer's scripts set it
_PATIENCE_S = 2
# A shell puts what is offered on the command line as it is, so no other name is offered.
_PLAIN = re.compile(r"\w[\w.\-]*")
_BY_METAVAR = {"POLICY": "policy", "POLICY.RULE": "rule", "POLICY.NAME": "query"}


class Shell(StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"
    powershell = "powershell"


def completion(shell: Shell) -> None:
    """Print the script that completes commands, options, policies, rules and devices."""
    from wellhead.cli.main import build

    os.environ[REQUEST] = f"source_{shell}"
    build([])(prog_name="wellhead")


def typed_words() -> list[str]:
    """The finished words after `wellhead`, on the line that the shell wants completed."""
    with suppress(ValueError, KeyError):
        if "COMP_WORDS" in os.environ:
            return shlex.split(os.environ["COMP_WORDS"])[1 : int(os.environ["COMP_CWORD"])]
        line = os.environ["_TYPER_COMPLETE_ARGS"]
        return shlex.split(line)[1 : None if line.endswith(" ") else -1]
    return []


def offer_names(command: Callable[..., Any]) -> None:
    """Give completions to a command's parameters that name a device, a policy or a rule."""
    for name, parameter in signature(command).parameters.items():
        hint = parameter.annotation
        kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        if kind not in (str, str | None):
            continue
        info = next((note for note in notes if isinstance(note, ParameterInfo)), None)
        wanted = name if name in ("device", "policy") else None
        wanted = "device" if command.__name__ == "unenroll" else wanted
        wanted = _BY_METAVAR.get(info.metavar or "", wanted) if info else wanted
        if wanted:
            if info is None:
                is_argument = parameter.default is parameter.empty
                info = ArgumentInfo(default=...) if is_argument else typer.Option()
                command.__annotations__[name] = Annotated[kind, info]
            info.autocompletion = _completer(wanted)


def _completer(kind: str) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        found: list[str] = []
        # A thread that can be left behind: the Tab key must not hang on a silent aggregator.
        asking = threading.Thread(target=_ask, args=(kind, found), daemon=True)
        asking.start()
        asking.join(_PATIENCE_S)
        names = dict.fromkeys(found.copy())
        return [name for name in names if name.startswith(incomplete) and _PLAIN.fullmatch(name)]

    return complete


def _ask(kind: str, found: list[str]) -> None:
    from wellhead.cloud.client.group import in_parallel
    from wellhead.cloud.client.naming import named

    words = typed_words()
    data = [Path(words[i + 1]) for i, word in enumerate(words[:-1]) if word == "--data"]
    with suppress(RefusedError):
        in_parallel(lambda each: _ask_one(each, kind, words, found), named(data))


def _ask_one(named: "Named", kind: str, words: list[str], found: list[str]) -> None:
    from wellhead.cloud.client.http import Client

    with closing(Client.find(named)) as client:
        if kind == "device":
            found += [device["device"] for device in client.get("devices")]
        elif kind == "policy":
            found += [policy["policy"] for policy in client.get("policies")]
        elif words[:1] == ["why"]:  # of any rule; the other commands need stored ones
            for policy in client.get("outline")["policies"]:
                found += [f"{policy['policy']}.{rule['rule']}" for rule in policy["rules"]]
        else:
            for policy in client.get("policies"):
                names = policy["queries" if kind == "query" else "stored"]
                found += [f"{policy['policy']}.{name}" for name in names]
