"""The parts of the client for Runpod's S3 gateway. Other folders use them through `volume_files.py`."""
