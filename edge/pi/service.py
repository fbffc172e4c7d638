"""An agent or a bridge as a systemd service: its unit, and telling systemd that it is alive."""

import contextlib
import grp
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from wellhead.edge.pi.config import Config
from wellhead.edge.pi.table import ConfigError

UNITS = Path("/etc/systemd/system")
_RUNNING = Path("/run/systemd/system")
_OWN_USER = "wellhead"
_HARDWARE_GROUPS = ("dialout", "gpio", "i2c", "spi", "uucp")
_ALIVE_S = 5

_UNIT = """\
# Written by `wellhead {role} --install`. To add to it, use `systemctl edit`.
[Unit]
Description=Wellhead {role}
# It does not wait for a network: interlocks must run without one.
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
WorkingDirectory={folder}
User={user}
SupplementaryGroups={groups}
Restart=always
RestartSec=2
TimeoutStartSec=5min
WatchdogSec=60
TimeoutAbortSec=15
UMask=0077
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={states}
PrivateTmp=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictNamespaces=yes
RestrictSUIDSGID=yes
LockPersonality=yes

[Install]
WantedBy=multi-user.target
"""


def _plain(path: object) -> str:
    if not str(path).isprintable() or str(path).endswith(("\\", " ")):
        raise ConfigError(f"systemd cannot take the path {str(path)!r}; rename it")
    return str(path).replace("%", "%%")


def _quoted(path: object) -> str:
    return '"' + _plain(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _user(asked: str | None, file: Path) -> str:
    if asked is None:
        with contextlib.suppress(KeyError):
            if file.stat().st_uid:
                return pwd.getpwuid(file.stat().st_uid).pw_name
        return _OWN_USER
    try:
        if pwd.getpwnam(asked).pw_uid == 0:
            raise ConfigError("the service does not run as root; name another --user")
    except KeyError:
        raise ConfigError(f"there is no user `{asked}`") from None
    return asked


def _states(config: Config, role: str) -> list[Path]:
    return [config.state.resolve()] if role == "agent" else []  # a bridge writes nothing


def write_unit(
    paths: list[Path],
    configs: list[Config],
    user: str,
    folder: Path,
    role: str,
    options: Sequence[str],
) -> Path:
    """`paths` are the files and folders that the command `role` is to be given."""
    groups = {group.gr_name for group in grp.getgrall()}
    words = [*(path.resolve() for path in paths), *options]
    arguments = [_quoted(word).replace("$", "$$") for word in words]
    states = [state for config in configs for state in _states(config, role)]
    text = _UNIT.format(
        role=role,
        command=" ".join([_quoted(sys.executable), "-m wellhead.cli", role, *arguments]),
        folder=_plain(states[0] if states else "/"),  # lgpio makes its pipes in the current folder
        user=user,
        groups=" ".join(name for name in _HARDWARE_GROUPS if name in groups),
        states=" ".join(map(_quoted, states)),
    )
    name = configs[0].device if paths[0].is_file() else paths[0].resolve().name
    # Spelled in hex, so that two names never share a unit.
    name = re.sub(r"[^A-Za-z0-9.-]", lambda found: "_" + found[0].encode().hex(), name)
    unit = folder / f"wellhead-{name}.service"
    folder.mkdir(parents=True, exist_ok=True)
    draft = unit.with_suffix(".new")
    draft.write_text(text, encoding="utf-8")
    draft.chmod(0o644)
    draft.replace(unit)
    return unit


def install(
    paths: list[Path],
    devices: dict[Path, Config],
    user: str | None,
    folder: Path | None,
    role: str = "agent",
    options: Sequence[str] = (),
) -> str:
    """Write the unit and start it or, given a `folder`, only write it there. Says what was done."""
    user = _user(user, next(iter(devices)))
    try:
        if folder is not None:
            unit = write_unit(paths, list(devices.values()), user, folder, role, options)
            owned = "files and state folders" if role == "agent" else "files"
            return f"Wrote {unit}, to run as {user}, who must own the {owned}."
        if os.geteuid():
            raise ConfigError(f"installing needs root: run it again as sudo {sys.argv[0]} {role} …")
        unit = write_unit(paths, list(devices.values()), user, UNITS, role, options)
        _hand_over(devices, user, role)
    except OSError as error:
        raise ConfigError(f"cannot install the service: {error}") from None
    if not _RUNNING.is_dir():
        return (
            f"Wrote {unit}. systemd is not running here; later: systemctl enable --now {unit.name}"
        )
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", unit.name)
    log = f"journalctl -fu {unit.name}"
    _run("systemctl", "restart", unit.name, advice=f"\nCan {user} read its files? See: {log}")
    return f"{unit.name} is running as {user}, and starts at boot. Its log: {log}"


def _hand_over(devices: dict[Path, Config], user: str, role: str) -> None:
    try:
        pwd.getpwnam(user)
    except KeyError:
        _run("useradd", "--system", "--no-create-home", "--shell", "/usr/sbin/nologin", user)
    for file, config in devices.items():
        shutil.chown(file, user)
        for state in _states(config, role):
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Only what is ours: `state` could name a folder that holds other things.
            for path in (config.state, *state.glob("agent.db*")):
                if not path.is_symlink():
                    shutil.chown(path, user)


def _run(*command: str, advice: str = "") -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise ConfigError(f"`{' '.join(command)}` failed: {cause.strip()}{advice}") from None


def watchdog(address: str) -> Callable[[], None]:
    """A function to call on every turn. When the calls stop, systemd restarts the service."""
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    channel.setblocking(False)
    due_s = 0.0

    def alive() -> None:
        nonlocal due_s
        if time.monotonic() >= due_s:
            due_s = time.monotonic() + _ALIVE_S
            with contextlib.suppress(OSError):
                channel.sendto(b"READY=1\nWATCHDOG=1", re.sub("^@", "\0", address))

    return alive
