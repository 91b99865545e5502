"""The parts of the client for Runpod's S3 gateway. A volume is opened through `volume_files.py`."""
