"""Fits a line by gradient descent. The default GPU image has PyTorch, for a real model."""
# ruff: noqa: T201

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--checkpoint", type=Path, required=True)
options = parser.parse_args()

points = [(x / 10, 3 * x / 10 + 1) for x in range(-10, 11)]
step, slope, offset = json.loads(options.checkpoint.read_text()) if options.checkpoint.exists() else (0, 0.0, 0.0)
print(f"starting at step {step}")

while step < options.steps:
    errors = [(x, slope * x + offset - y) for x, y in points]
    slope -= 0.2 * sum(x * error for x, error in errors) / len(points)
    offset -= 0.2 * sum(error for _, error in errors) / len(points)
    step += 1
    if step % 50 == 0:
        print(f"step {step}: loss {sum(error**2 for _, error in errors) / len(points):.6f}")

options.checkpoint.write_text(json.dumps([step, slope, offset]))
print(f"y = {slope:.2f} x + {offset:.2f}")
