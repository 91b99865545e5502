"""Opens the files of volumes, through Runpod's S3 gateway or the sandbox's."""

from __future__ import annotations

from runpod_iac._api.gateway.access import KEY_NAMES, URL_NAME
from runpod_iac._api.volume_files import VolumeFiles
from runpod_iac._deploy.session import Session


def volume_files(session: Session) -> VolumeFiles:
    if not session.settings.sandbox:
        return VolumeFiles(session.environ)
    from runpod_iac._sandbox.volume_gateway import GATEWAY_PATH

    api = session.api()
    return VolumeFiles({URL_NAME: api.origin + GATEWAY_PATH, **dict.fromkeys(KEY_NAMES, api.key)})
