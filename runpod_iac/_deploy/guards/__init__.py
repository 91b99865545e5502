"""Refusing a deploy from the wrong account, the wrong stack file or an old checkout."""
