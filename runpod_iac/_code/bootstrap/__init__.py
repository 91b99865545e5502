"""What runs in a container that has `code`. It travels as source in the container's env (see `carrier`).

It needs Python 3.8 or later and only the standard library, so its modules import each other by relative names and
nothing of rpctl. A container gets only the modules that it uses (see `bootstrap_program`). Any change to code that
has been released needs a new `carrier.BOOTSTRAP_VERSION`.
"""
