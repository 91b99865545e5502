"""Keeps secrets out of text.

There are three kinds of text, and they differ in which secrets are looked for:

- Quoted text, such as a log line or an error from Runpod. Every secret is masked. Call a `Redactor`.
- rpctl's own text. A secret that could be one of its words or numbers stays visible. The `Masker` does this last.
- A result, which is data. Secrets under eight characters would match by chance, so only passwords are masked.
"""

from runpod_iac._redaction.matching import MASK
from runpod_iac._redaction.redactor import Redactor
from runpod_iac._redaction.shapes import looks_like_credential, may_be_secret
from runpod_iac._redaction.unmistakable import find_credential

__all__ = ["MASK", "Redactor", "find_credential", "looks_like_credential", "may_be_secret"]
