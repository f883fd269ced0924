"""Turns user data into the shell script that a host runs at boot. What cloud-init would not take is refused."""

import base64
import gzip
import shlex
from functools import lru_cache
from typing import Any

import jsonschema
import yaml

STRINGS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
COMMANDS = {"type": "array", "items": {"anyOf": [{"type": "string"}, STRINGS]}, "minItems": 1}
TEXT, FLAG = {"type": "string"}, {"type": "boolean"}


def _mapping(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


USER = _mapping(
    ["name"],
    name=TEXT,
    gecos=TEXT,
    shell=TEXT,
    lock_passwd=FLAG,
    groups={"anyOf": [TEXT, STRINGS]},
    sudo={"anyOf": [TEXT, STRINGS, {"type": "null"}]},
    ssh_authorized_keys=STRINGS,
)
FILE = _mapping(
    ["path"],
    path=TEXT,
    content=TEXT,
    owner=TEXT,
    permissions=TEXT,
    append=FLAG,
    defer=FLAG,
    encoding={"enum": ["b64", "base64", "gz+b64", "gzip+base64", "text/plain"]},
)
VALIDATOR = jsonschema.Draft7Validator(
    _mapping(
        [],
        bootcmd=COMMANDS,
        runcmd=COMMANDS,
        write_files={"type": "array", "items": FILE, "minItems": 1},
        users={"type": "array", "items": {"anyOf": [{"const": "default"}, USER]}},
        ssh_authorized_keys=STRINGS,
        disable_root=FLAG,
        ssh_pwauth={"const": False},
        package_update={"const": False},
        package_upgrade={"const": False},
    )
)
PASSWORDLESS_SUDO = "ALL=(ALL) NOPASSWD:ALL"
FINISHED = "/var/lib/cloud/instance/boot-finished"
BEGIN = "mkdir /run/cloud-init; echo '{}' >/run/cloud-init/status.json"


@lru_cache(maxsize=256)
def read_user_data(data: bytes) -> dict[str, Any]:
    """A script counts as a cloud-config that writes and runs it. Raises ValueError."""
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    if text.startswith("#!"):
        path = "/var/lib/cloud/instance/user-script"
        return {"write_files": [{"path": path, "content": text, "permissions": "0700"}], "runcmd": [path]}
    if text and not text.startswith("#cloud-config"):
        raise ValueError("it starts with neither #cloud-config nor #!")
    try:
        config = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML: {error}") from None
    if problem := jsonschema.exceptions.best_match(VALIDATOR.iter_errors(config)):
        raise ValueError(f"{problem.json_path}: {problem.message}")
    return config


def boot_script(config: dict[str, Any], default_user: str, key_pair: list[str], key_delay: float) -> str:
    """In cloud-init's order. Only bootcmd runs again at later boots."""
    files = config.get("write_files", [])
    once = [
        *(_write_file(file) for file in files if not file.get("defer")),
        f"sleep {key_delay}",
        *_users(config, default_user, key_pair + config.get("ssh_authorized_keys", [])),
        *(_write_file(file) for file in files if file.get("defer")),
        _commands(config.get("runcmd", [])),
    ]
    return "\n".join(
        [
            # cloud-init reads bootcmd's output to its end, so a child that keeps it open holds up the boot.
            f"{_commands(config.get('bootcmd', []))} 2>&1 | cat",
            f"if [ ! -e {FINISHED} ]; then",
            *once,
            "fi",
            f"touch {FINISHED}",
            """echo '{"v1": {"errors": []}}' >/run/cloud-init/result.json\n""",
        ]
    )


def _commands(commands: list[str | list[str]]) -> str:
    lines = [command if isinstance(command, str) else shlex.join(command) for command in commands]
    return shlex.join(["sh", "-c", "\n".join(lines)])


def _write_file(file: dict[str, Any]) -> str:
    content, encoding, path = file.get("content", "").encode(), file.get("encoding", ""), shlex.quote(file["path"])
    content = base64.b64decode(content) if "64" in encoding else content
    content = gzip.decompress(content) if "gz" in encoding else content
    return (
        f'mkdir -p "$(dirname {path})"; '
        f"echo {base64.b64encode(content).decode()} | base64 -d {'>>' if file.get('append') else '>'}{path}; "
        f"chmod {shlex.quote(file.get('permissions', '0644'))} {path}; "
        f"chown {shlex.quote(file.get('owner', 'root:root'))} {path}"
    )


def _users(config: dict[str, Any], default_user: str, keys: list[str]) -> list[str]:
    """A list of users without `default` drops the image's own user."""
    default = {"name": default_user, "shell": "/bin/bash", "sudo": PASSWORDLESS_SUDO, "ssh_authorized_keys": keys}
    users = [default if user == "default" else user for user in config.get("users", ["default"])]
    scripts = [user_script(**user) for user in users]
    return scripts if config.get("disable_root", True) else [*scripts, user_script("root", ssh_authorized_keys=keys)]


def user_script(name: str, shell: str = "/bin/sh", sudo=None, groups=(), ssh_authorized_keys=(), **_: object) -> str:
    """Takes the keys of one entry of cloud-config's `users`."""
    user = shlex.quote(name)
    lines = [f"id {user} >/dev/null 2>&1 || useradd --create-home --no-log-init --shell {shlex.quote(shell)} {user}"]
    for group in map(shlex.quote, groups.replace(",", " ").split() if isinstance(groups, str) else groups):
        lines.append(f"groupadd --force {group}; usermod --append --groups {group} {user}")
    for rule in [sudo] if isinstance(sudo, str) else sudo or []:
        lines.append(f"echo {shlex.quote(f'{name} {rule}')} >>/etc/sudoers.d/90-cloud-init-users")
    folder = shlex.quote("/root/.ssh" if name == "root" else f"/home/{name}/.ssh")
    keys = shlex.join(["printf", r"%s\n", *ssh_authorized_keys])
    lines.append(f"install -d -m 700 -o {user} -g {user} {folder}")
    lines.append(f"{keys} | install -m 600 -o {user} -g {user} /dev/stdin {folder}/authorized_keys")
    return "\n".join(lines)
