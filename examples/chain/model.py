import re
from collections import Counter

WORD = re.compile(r"\w+")


def summarize(text):
    """Pick the sentence with the most common words. A real model would be loaded at the top of this file."""
    counts = Counter(WORD.findall(text.lower()))
    sentences = re.split(r"(?<=[.!?])\s+", text.strip())
    return {"summary": max(sentences, key=lambda each: sum(counts[word] for word in WORD.findall(each.lower())))}
