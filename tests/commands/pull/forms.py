"""One document in any of the forms in which people save TOML."""

import json
import re


class Writer:
    """Headers, dotted keys and inline tables, with comments wherever they may stand."""

    def __init__(self, random):
        self.random = random
        self.equals = random.choice([" = ", "=", "   = "])
        self.indent = random.choice(["", "  ", "\t"])
        self.count = 0

    def saved(self, document):
        text = "\n".join(self.table((), document)) + self.random.choice(["", "\n", "\n\n", "\n# the end"])
        text = text.replace("\n", self.random.choice(["\n", "\n", "\r\n", "\r\r\n", "\r"]))
        return self.random.choice(["", "", "\ufeff"]) + text

    def comment(self, chance=0.3):
        self.count += 1
        return f""" # {self.count}: it's "x" = [{{""" if self.random.random() < chance else ""

    def key(self, *keys):
        bare = (re.fullmatch(r"[A-Za-z0-9_-]+", key) and self.random.random() < 0.9 for key in keys)
        return ".".join(key if is_bare else json.dumps(key) for key, is_bare in zip(keys, bare, strict=True))

    def pairs(self, table, keys=()):
        for key, value in table.items():
            if isinstance(value, dict) and value and self.random.random() < 0.6:
                yield from self.pairs(value, (*keys, key))
            else:
                yield self.key(*keys, key) + self.equals + self.value(value)

    def table(self, keys, table):
        headed = [key for key, value in table.items() if isinstance(value, dict) and self.random.random() < 0.65]
        pairs = list(self.pairs({key: value for key, value in table.items() if key not in headed}))
        self.random.shuffle(pairs)
        if keys and (pairs or not headed or self.random.random() < 0.2):
            yield from (self.comment().strip(), f"[{self.key(*keys)}]{self.comment()}")
        yield from (self.indent + pair + self.comment() for pair in pairs)
        for key in headed:
            yield from self.table((*keys, key), table[key])

    def value(self, value):
        if isinstance(value, dict | list):
            items = list(self.pairs(value) if isinstance(value, dict) else map(self.value, value))
            opening, closing = "{}" if isinstance(value, dict) else "[]"
            if self.random.random() < 0.7:
                return opening + self.random.choice([", ", ","]).join(items) + self.random.choice(["", " "]) + closing
            commas = [","] * (len(items) - 1) + [self.random.choice(["", ","])]
            lines = (f"  {item}{comma}{self.comment()}" for item, comma in zip(items, commas, strict=False))
            return "\n".join([opening + self.comment(), *lines, closing])
        if isinstance(value, str) and re.fullmatch(r"[ -~]*", value) and not re.search(r"""['"\\]""", value):
            quote = self.random.choice(['"', '"', "'", '"""', "'''"])
            return quote + value + quote
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
