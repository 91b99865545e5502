"""Finds the words that a model's embeddings put closest to a word. It needs no GPU and no torch."""

from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

# Like `from_pretrained`, this finds the pinned commit on the volume and never asks the hub.
FOLDER = Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2"))
WORDS = (FOLDER / "vocab.txt").read_text(encoding="utf-8").splitlines()
with safe_open(FOLDER / "model.safetensors", "numpy") as tensors:
    VECTORS = tensors.get_tensor("embeddings.word_embeddings.weight")
VECTORS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)


def predict(word: str, count: int = 3) -> dict[str, object]:
    if word.lower() not in WORDS:
        return {"error": f"The model does not know the word {word!r}."}
    ranked = np.argsort(-(VECTORS @ VECTORS[WORDS.index(word.lower())]))
    return {"similar": [WORDS[index] for index in ranked[1 : count + 1]], "commit": FOLDER.name}
