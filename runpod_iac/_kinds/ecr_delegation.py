from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from runpod_iac._api.client import Api
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import Text, Values
from runpod_iac._kinds.schema.capabilities import Inspectable, Provider
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.container import ECR_IMAGE, ecr_token
from runpod_iac._structs import evolve

_ARN = r"arn:aws[\w-]*:ecr:([\w-]+):(\d+):repository/([^\s:]+)(:\S+)?"


class RepositoryArn(Text):
    """The ARN of an ECR repository."""

    def __init__(self) -> None:
        super().__init__(_ARN, "arn:aws:ecr:us-east-2:123456789012:repository/app")

    def parse(self, raw: Any) -> Any:
        # The AWS console offers the URI to copy, and hides the ARN.
        if isinstance(raw, str) and (uri := ECR_IMAGE.match(raw.strip()[:400].removeprefix("https://"))):
            arn = f"arn:aws:ecr:{uri[2]}:{uri[1]}:repository/{uri[3]}"
            raise BadValueError(f'this is the URI of a repository, whose ARN is "{arn}"', "Write the ARN.")
        return super().parse(raw)


class EcrDelegation(Provider, Inspectable):
    """Runpod's permission to pull from one ECR repository."""

    name = "ecr_delegation"
    doc = "Lets Runpod pull from a private Amazon ECR repository. Workloads with an image there wait for it."
    collection = "/v2/registries/delegations"
    list_key = "delegations"
    has_get = False
    fields = (
        evolve(NAME, replaces=True),
        Field(
            "arn",
            RepositoryArn(),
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

    def provides_now(self, live: Live) -> Iterable[str]:
        return self.provides(self._rebuilt_arn(live))

    def inspect(self, api: Api, live: Live) -> Values:
        return self._rebuilt_arn(live)

    def _rebuilt_arn(self, live: Live) -> Values:
        """Rebuild the ARN from its parts, because Runpod returns only those."""
        raw = live.raw
        account = re.match(r"\d+", str(raw.get("dockerRegistryUri") or raw.get("awsUser")))
        if not account:
            return {}
        return {"arn": f"arn:aws:ecr:{raw.get('awsRegion')}:{account[0]}:repository/{raw.get('repository')}"}
