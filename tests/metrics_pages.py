"""Reads metrics as Prometheus would, for tests that start none."""

import http.client
import socket
from contextlib import closing, suppress


def listens(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def get(target: str, path: str, token: str) -> tuple[int | None, str]:
    """The status is None if nobody listens."""
    with suppress(ConnectionRefusedError), closing(http.client.HTTPConnection(target, timeout=60)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    return None, ""


def scrape_all(groups: list[dict], token: str) -> dict[tuple[str, str], str | None]:
    """The page of each target in a discovery file, by node and source; None for one that is down."""
    pages = {}
    for group in groups:
        labels = group["labels"]
        status, text = get(group["targets"][0], labels["__metrics_path__"], token)
        pages[labels["node"], labels["source"]] = text if status == 200 else None
    return pages


def value(page: str, series: str) -> float | None:
    return next((float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"{series} ")), None)
