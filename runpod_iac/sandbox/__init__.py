"""A simulated Runpod, quirks included, as an httpx transport."""

from runpod_iac.sandbox.settings import Settings, load_settings
from runpod_iac.sandbox.stored import StoredSandbox, reset
from runpod_iac.sandbox.transport import Sandbox

__all__ = ["Sandbox", "Settings", "StoredSandbox", "load_settings", "reset"]
