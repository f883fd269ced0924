"""Count the words in Python's own standard library, with a share of its files on every node."""

from __future__ import annotations

import re
import sysconfig
from collections import Counter
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def count_share(share: int, shares: int) -> tuple[str, int, Counter[str]]:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[share::shares]
    words: Counter[str] = Counter()
    for path in paths:
        words.update(re.findall(r"[a-z]{4,}", path.read_text(errors="replace").lower()))
    return ray.util.get_node_ip_address(), len(paths), words


def main() -> None:
    ray.init(logging_level="warning")
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    task = ray.remote(count_share)
    shares = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(share, len(nodes))
        for share, node in enumerate(nodes)
    ]
    total: Counter[str] = Counter()
    for address, files, words in sorted(ray.get(shares)):
        print(f"node {address} counted {words.total():,} words in {files} files")
        total += words
    print(f"{total.total():,} words on {len(nodes)} nodes; the most common:")
    for word, count in total.most_common(5):
        print(f"  {count:>7,}  {word}")


if __name__ == "__main__":
    main()
