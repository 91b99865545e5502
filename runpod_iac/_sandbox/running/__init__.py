"""Containers with code, run for real as processes of this machine.

Routes only record in the account which processes are wanted (`_sandbox/processes.py`). A `host` starts, watches and
ends them. Several commands can share an account, each with a host of its own, and a process never outlives its host.
Only the host of a detached task outlives its command (`background`).
"""
