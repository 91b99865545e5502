import asyncio
import re
from collections import Counter

# This part runs once, when a worker starts. It is the place to load a model.
WORD = re.compile(r"\w+")


def count(text, top=3):
    return dict(Counter(WORD.findall(text.lower())).most_common(top))


async def words(text):
    """A generator streams what it yields."""
    for word in WORD.findall(text):
        await asyncio.sleep(0.1)
        yield word
