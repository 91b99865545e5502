"""Moved to `endpoint.py`."""

from runpod_iac._kinds.endpoint import LOAD_BALANCER as LOAD_BALANCER
