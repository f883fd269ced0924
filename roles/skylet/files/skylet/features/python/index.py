"""A node's package index settings. uv reads only its own, so pip's are translated for it."""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...base.errors import SkyletError

Reader = Callable[[str], str]
SYSTEM_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
# Relative to a home folder.
USER_FILES = (".config/uv/uv.toml", ".config/pip/pip.conf", ".pip/pip.conf", ".netrc")
_TOML_SETTING = re.compile(r"^\s*\[+([\w.-]+)\]+|^\s*([\w-]+)\s*=\s*(\[(?:\"[^\"]*\"|[^\]\"])*\]|.*)", re.MULTILINE)


@dataclass(frozen=True)
class Index:
    """Where packages come from, and how to get there."""

    # None: the installer's own default.
    default: str | None = None
    extra: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    no_index: bool = False
    trusted: list[str] = field(default_factory=list)
    certificate: str | None = None
    proxy: str | None = None
    # Whether uv finds these settings by itself.
    is_uvs: bool = False

    @property
    def is_set(self) -> bool:
        return bool(self.default or self.extra or self.links or self.no_index)

    def without_local_paths(self) -> Index:
        """Returns what of a host's settings also works in a container."""
        extra, links = ([url for url in urls if is_remote(url)] for urls in (self.extra, self.links))
        default = self.default if self.default and is_remote(self.default) else None
        return replace(self, default=default, extra=extra, links=links, certificate=None, is_uvs=False)

    def for_uv(self) -> dict[str, str]:
        """Returns the variables that tell uv what it does not find by itself."""
        access = {
            "UV_INSECURE_HOST": " ".join(self.trusted),
            "SSL_CERT_FILE": self.certificate,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        places = {
            "UV_DEFAULT_INDEX": self.default,
            "UV_INDEX": " ".join(self.extra),
            "UV_FIND_LINKS": ",".join(self.links),
            # pip looks in every index for the best version, and its users' settings rely on that.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.extra else None,
        }
        return {name: value for name, value in {**access, **({} if self.is_uvs else places)}.items() if value}

    def for_pip(self) -> dict[str, str]:
        """Returns the variables that give pip these indexes."""
        variables = {
            "PIP_INDEX_URL": self.default,
            "PIP_EXTRA_INDEX_URL": " ".join(self.extra),
            "PIP_FIND_LINKS": " ".join(self.links),
            "PIP_NO_INDEX": "1" if self.no_index else None,
            "PIP_TRUSTED_HOST": " ".join(self.trusted),
        }
        return {name: value for name, value in variables.items() if value}


def is_remote(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def read_here(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def settings(environ: Mapping[str, str], home: Path, read: Reader = read_here) -> Index:
    """Returns uv's settings where it has any, else pip's. Raises SkyletError for a pip.conf that does not parse.

    An index that the environment gives pip goes before uv's files.
    """
    user = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    pip, uv = _pip_settings(environ, home, user, read), _uv_settings(environ, user, read)
    only_pip_was_told = environ.get("PIP_INDEX_URL") and not _uv_default(environ)
    if only_pip_was_told or not uv.is_set:
        return pip
    return replace(uv, trusted=uv.trusted + pip.trusted, certificate=pip.certificate, proxy=pip.proxy)


def _uv_default(environ: Mapping[str, str]) -> str | None:
    return environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL")


def _pip_settings(environ: Mapping[str, str], home: Path, user: str, read: Reader) -> Index:
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", f"{home}/.pip/pip.conf", f"{user}/pip/pip.conf"]
    named = environ.get("PIP_CONFIG_FILE")
    values: dict[str, str] = {}
    for file in [] if named == os.devnull else [*files[:2], named] if named else files:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read(file))
        except configparser.Error:
            raise SkyletError(f"cannot make sense of {file}. Correct it, and launch again.") from None
        for section in filter(parser.has_section, ("global", "install")):
            values.update({key.replace("_", "-"): value for key, value in parser.items(section)})
    values.update({name[4:].lower().replace("_", "-"): value for name, value in environ.items() if name[:4] == "PIP_"})
    extra, links = (list(filter(_may_exist, values.get(key, "").split())) for key in ("extra-index-url", "find-links"))
    trusted = values.get("trusted-host", "").split()
    no_index = _is_true(values.get("no-index"))
    return Index(values.get("index-url"), extra, links, no_index, trusted, values.get("cert"), values.get("proxy"))


def _may_exist(location: str) -> bool:
    """pip passes over a folder that is not there, where uv would fail."""
    return is_remote(location) or os.path.exists(location.removeprefix("file://"))


def _uv_settings(environ: Mapping[str, str], user: str, read: Reader) -> Index:
    files = [environ["UV_CONFIG_FILE"]] if environ.get("UV_CONFIG_FILE") else ["/etc/uv/uv.toml", f"{user}/uv/uv.toml"]
    values: dict[str, list[str]] = {}
    for file in [] if _is_true(environ.get("UV_NO_CONFIG")) else files:
        values.update(_read_toml(read(file)))
    named = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    flags = [environ.get("UV_OFFLINE"), *values.get("no-index", []), *values.get("offline", [])]
    return Index(
        default=_uv_default(environ) or next(iter(values.get("index-url", [])), None),
        extra=[re.sub(r"^[\w.-]+=", "", url) for url in named] + values.get("extra-index-url", []),
        links=list(filter(None, environ.get("UV_FIND_LINKS", "").split(","))) or values.get("find-links", []),
        no_index=any(map(_is_true, flags)),
        trusted=environ.get("UV_INSECURE_HOST", "").split() or values.get("allow-insecure-host", []),
        is_uvs=True,
    )


def _read_toml(text: str) -> dict[str, list[str]]:
    """Just enough of uv.toml to find its indexes, since Python 3.9 has no TOML parser."""
    tables: list[dict[str, list[str]]] = [{}]
    current = tables[0]
    for header, key, value in _TOML_SETTING.findall(text):
        if header == "index":
            tables.append(current := {})
        elif header:
            current = tables[0] if header == "pip" else {}
        elif key == "index":
            tables += [_read_toml(inline.replace(",", "\n")) for inline in re.findall(r"\{(.*?)\}", value, re.DOTALL)]
        else:
            bare = re.sub(r"(^|\s)#.*", "", value, flags=re.MULTILINE)
            current[key] = [text for __, text in re.findall(r"([\"'])(.*?)\1", bare)] or bare.split()
    values = tables[0]
    for table in tables[1:]:
        if table.get("default") == ["true"]:
            values["index-url"] = table.get("url", [])
        elif table.get("explicit") != ["true"]:
            values.setdefault("extra-index-url", []).extend(table.get("url", []))
    return values


def _is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "true", "yes", "on")
