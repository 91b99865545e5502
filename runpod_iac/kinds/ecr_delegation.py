from __future__ import annotations

import re
from collections.abc import Iterable

from attrs import evolve

from runpod_iac.api.client import Api
from runpod_iac.kinds.base import NAME, Field, Kind, Live
from runpod_iac.kinds.container import ecr_token
from runpod_iac.kinds.values import Text, Values

_ARN = r"arn:aws[\w-]*:ecr:([\w-]+):(\d+):repository/([^\s:]+)(:\S+)?"


class EcrDelegation(Kind):
    name = "ecr_delegation"
    doc = "Lets Runpod pull from a private Amazon ECR repository. Workloads with an image there wait for it."
    collection = "/v2/registries/delegations"
    list_key = "delegations"
    has_get = False
    fields = (
        evolve(NAME, replaces=True),
        Field(
            "arn",
            Text(_ARN, "arn:aws:ecr:us-east-2:123456789012:repository/app"),
            "The repository's ARN.",
            "resource",
            required=True,
            replaces=True,
            readable=False,
        ),
    )

    def provides(self, values: Values) -> Iterable[str]:
        if arn := re.fullmatch(_ARN, str(values.get("arn"))):
            yield ecr_token(account=arn[2], region=arn[1], repository=arn[3])

    def inspect(self, api: Api, live: Live) -> Values:
        raw = live.raw
        account = re.match(r"\d+", str(raw.get("dockerRegistryUri") or raw.get("awsUser")))
        if not account:
            return {}
        return {"arn": f"arn:aws:ecr:{raw.get('awsRegion')}:{account[0]}:repository/{raw.get('repository')}"}
