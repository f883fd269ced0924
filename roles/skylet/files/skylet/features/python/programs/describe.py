"""Prints what the interpreter that runs this is and has, as JSON. It imports nothing of skylet."""

import json
import os
import platform
import site
import sys
import sysconfig

# The interpreter may be too old to have the module `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ....protocol.packages import Interpreter


def installed(name: str) -> "tuple[str, str] | None":
    """Its version, and a file that goes when that version does."""
    from importlib import metadata

    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    return found.version, str(found.locate_file(name + "-" + found.version + ".dist-info"))


def describe() -> "Interpreter":
    packages = sysconfig.get_path("purelib")
    nearest = packages if os.path.isdir(packages) else sys.prefix
    is_systems = os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED"))
    ray = installed("ray")
    return {
        "executable": sys.executable,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "scripts": sysconfig.get_path("scripts"),
        "packages": site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
        "writable": os.access(nearest, os.W_OK) and not (is_systems and sys.prefix == sys.base_prefix),
        "is_conda": os.path.isdir(os.path.join(sys.prefix, "conda-meta")),
        "ray": ray[0] if ray else None,
        "ray_record": ray[1] if ray and os.path.exists(ray[1]) else None,
        "has_dashboard": bool(ray and installed("aiohttp")),
        "has_pip": bool(installed("pip")),
        "system": platform.system(),
        "machine": platform.machine(),
        "release": platform.libc_ver()[1],
    }


if __name__ == "__main__":
    if sys.version_info[:2] < (3, 9):  # noqa: UP036 - the interpreter is the user's, of any age
        sys.exit("it is Python " + platform.python_version() + ", and 3.9 or newer is needed")
    sys.stdout.write("\n" + json.dumps(describe()))
