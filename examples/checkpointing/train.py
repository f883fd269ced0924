"""Fits a line by gradient descent, with each step's gradient computed in parts across the cluster.

A step depends only on its number and on the model, so the result is the same however often the run is interrupted.
"""

import argparse
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import ray

PARTS = 2
LEARNING_RATE = 0.05
CHECKPOINT_EVERY = 10


@ray.remote(scheduling_strategy="SPREAD")
def gradient(model: list[float], step: int, part: int) -> list[float]:
    draw = random.Random(f"{step}/{part}")
    points = [(x := draw.uniform(-1, 1), 3 * x + 2 + draw.gauss(0, 0.1)) for __ in range(100)]
    errors = [(x, model[0] * x + model[1] - y) for x, y in points]
    return [sum(error * x for x, error in errors) / len(errors), sum(error for __, error in errors) / len(errors)]


def load(folder: Path) -> dict:
    """Each checkpoint is a file of its own, so one that was cut off hides none of those before it."""
    for path in sorted(folder.glob("step-*.json"), reverse=True):
        try:
            return json.loads(path.read_text())
        except ValueError:
            continue
    return {"step": 0, "model": [0.0, 0.0]}


def save(folder: Path, state: dict) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"step-{state['step']:08}.json").write_text(json.dumps(state))
    print(f"saved step {state['step']}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--checkpoints", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    ray.init()
    # The job controller sends TERM at an interruption notice. Set the handler after ray.init, which sets its own.
    interrupted = threading.Event()
    signal.signal(signal.SIGTERM, lambda *__: interrupted.set())

    state = load(arguments.checkpoints)
    print(f"starting from step {state['step']}")
    while state["step"] < int(os.environ["STEPS"]):
        step, model = state["step"], state["model"]
        parts = ray.get([gradient.remote(model, step, part) for part in range(PARTS)])
        model = [weight - LEARNING_RATE * sum(part[n] for part in parts) for n, weight in enumerate(model)]
        state = {"step": step + 1, "model": model}
        time.sleep(float(os.environ["STEP_SECONDS"]))  # in the place of real work
        if interrupted.is_set():
            save(arguments.checkpoints, state)
            sys.exit("interrupted")
        if state["step"] % CHECKPOINT_EVERY == 0:
            save(arguments.checkpoints, state)

    arguments.out.mkdir(exist_ok=True)
    (arguments.out / "model.json").write_text(json.dumps(state))
    print(f"slope {state['model'][0]:.6f}, intercept {state['model'][1]:.6f}")


if __name__ == "__main__":
    main()
