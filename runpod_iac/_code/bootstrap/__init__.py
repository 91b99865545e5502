"""What runs in a container that has `code`. It travels as source in the container's env (see `carrier`).

It needs Python 3.8 or later and only the standard library, so its modules import each other by relative names and
nothing of rpctl. Any change to its code needs a new `carrier.BOOTSTRAP_VERSION`.
"""
