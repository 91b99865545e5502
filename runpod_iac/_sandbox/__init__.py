"""A simulated Runpod, quirks included, as an httpx transport."""

from runpod_iac._sandbox.settings import Settings, load_settings
from runpod_iac._sandbox.stored import StoredSandbox, reset
from runpod_iac._sandbox.transport import Sandbox

__all__ = ["Sandbox", "Settings", "StoredSandbox", "load_settings", "reset"]
