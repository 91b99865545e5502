"""Fits a line by gradient descent. The default GPU image has PyTorch, for a real model."""
# ruff: noqa: T201

import json
import os
from pathlib import Path

POINTS = [(x / 10, 3 * x / 10 + 1) for x in range(-10, 11)]


def fit(steps: int = 200, rate: float = 0.2) -> dict[str, float]:
    slope = offset = loss = 0.0
    for step in range(1, steps + 1):
        errors = [(x, slope * x + offset - y) for x, y in POINTS]
        slope -= rate * sum(x * error for x, error in errors) / len(POINTS)
        offset -= rate * sum(error for _, error in errors) / len(POINTS)
        loss = sum(error**2 for _, error in errors) / len(POINTS)
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.6f}")
    Path(os.environ["MODEL"]).write_text(json.dumps({"slope": round(slope, 3), "offset": round(offset, 3)}))
    return {"steps": steps, "loss": round(loss, 6)}
