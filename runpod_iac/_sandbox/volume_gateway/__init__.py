"""Runpod's S3 gateway, over the folders that the sandbox's workers mount, with the faults that its users report."""

GATEWAY_PATH = "/s3"
