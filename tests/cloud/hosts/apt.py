"""A real apt repository with the few packages that nodes install. Their programs are links to this machine's."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from tests.cloud.hosts.image import write_files

SCRIPTS = Path(__file__).parent / "packages"
# Package: (this machine's programs under /usr, our own files, what runs after it is installed)
PACKAGES = {
    "docker.io": (
        ("*bin/docker", "*bin/dockerd", "*bin/docker-init", "*bin/containerd*", "*bin/runc"),
        {"etc/init.d/docker": "docker-service"},
        "groupadd --force --system docker; [ ! -e /run/sshd.pid ] || /etc/init.d/docker start",
    ),
    "rclone": (("bin/rclone",), {}, ""),
    "prometheus": (("bin/prometheus",), {"etc/init.d/prometheus": "prometheus-service"}, ""),
    "python3-apt": (("lib/python3/dist-packages/apt*",), {}, ""),
    "fuse3": ((), {}, ""),
    "nfs-common": ((), {"usr/sbin/mount.nfs": "mount.nfs", "usr/sbin/mount.nfs4": "mount.nfs"}, ""),
    "hello": ((), {}, "printf '#!/bin/sh\\necho Hello, world!\\n' >/usr/bin/hello; chmod +x /usr/bin/hello"),
}


def build_repository(repository: Path) -> None:
    repository.mkdir()
    entries = [_build_package(repository, name) for name in PACKAGES]
    index = "\n".join(entries).encode()
    (repository / "Packages").write_bytes(index)
    checksum = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    (repository / "Release").write_text(f"Date: Mon, 01 Jan 2024 00:00:00 UTC\n{checksum}")


def _build_package(repository: Path, name: str) -> str:
    programs, scripts, after_install = PACKAGES[name]
    tree, package = repository / name, repository / f"{name}.deb"
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: test cloud\nDescription: stand-in\n"
    write_files(tree, {"DEBIAN/control": control, "DEBIAN/postinst": f"#!/bin/sh\n{after_install}\n"})
    write_files(tree, {path: (SCRIPTS / script).read_text() for path, script in scripts.items()})
    for path in ("DEBIAN/postinst", *scripts):
        (tree / path).chmod(0o755)
    for program in (found for pattern in programs for found in Path("/usr").glob(pattern)):
        link = tree / program.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"/.machine{program.resolve()}")
    subprocess.run(["dpkg-deb", "--build", "-Znone", tree, package], check=True, capture_output=True)
    shutil.rmtree(tree)
    content = package.read_bytes()
    return f"{control}Filename: ./{package.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
