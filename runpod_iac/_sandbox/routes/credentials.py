"""Registry credentials, ECR delegations and secrets. A password or a secret's value is never stored."""

from __future__ import annotations

import re
from collections.abc import Iterable

from runpod_iac._sandbox.account import Row
from runpod_iac._sandbox.call import Call, Refusal, timestamp
from runpod_iac._sandbox.collection import Collection, refuse_duplicate_name
from runpod_iac._sandbox.shapes import matching, nullable, record, text

_LOGIN = {"username": text(1, 191), "password": text(1, 16_384)}
_SECRET = {"value": text(1), "description": text(0, 65_535)}
_SECRET_NAME = matching(r"(?!(?i:runpod))[a-zA-Z_][a-zA-Z0-9_.\-/]{0,190}")
_REPOSITORY_ARN = re.compile(r"arn:aws[a-z-]*:ecr:([a-z0-9-]+):(\d{12}):repository/([^:\s]+)(?::(\S+))?")


def _create_registry(call: Call) -> Row:
    name = call.body(record({"name": text(1, 191), **_LOGIN}, "name", *_LOGIN))["name"]
    refuse_duplicate_name(call, "registries", name, Refusal(400, "registry credential name must be unique"))
    return call.new_row(doc={"name": name}, labels=[name])


def _update_registry(call: Call, registry: Row) -> Row:
    call.body(record(_LOGIN, *_LOGIN))
    return registry


def _before_delete_registry(call: Call, registry: Row) -> None:
    if any(call.account.has_label(table, registry["id"]) for table in ("pods", "cluster-pods")):
        raise Refusal(400, "the registry credential is in use by a pod")
    # Templates lose the credential silently, and an endpoint keeps its container in a hidden template.
    for table in ("templates", "serverless"):
        for user in call.account.labelled(table, registry["id"]):
            labels = [label for label in user["labels"] if label != registry["id"]]
            call.account.put(table, user | {"doc": user["doc"] | {"registry": None}, "labels": labels})


def _create_delegation(call: Call) -> Row:
    body = call.body(record({"resource": text(), "name": nullable(text())}, "resource"))
    arn = _REPOSITORY_ARN.fullmatch(body["resource"])
    if arn is None:
        raise Refusal(400, "resource must be the ARN of an ECR repository")
    region, aws_account, repository, tag = arn.groups("latest")
    host = f"{aws_account}.dkr.ecr.{region}.amazonaws.com"
    doc = {
        "name": body.get("name"),
        "awsUser": aws_account,
        "awsRegion": region,
        "repository": repository,
        "tag": tag,
        "dockerRegistryUri": host,
        "delegatorUserId": call.settings.account_id,
        "createdAt": timestamp(call.now),
    }
    return call.new_row(doc=doc, labels=[f"{host}/{repository}"])


def _create_secret(call: Call) -> Row:
    body = call.body(record({"name": _SECRET_NAME, **_SECRET}, "name", "value"))
    label, now = body["name"].lower(), timestamp(call.now)
    refuse_duplicate_name(call, "account/secrets", label, Refusal(409, "a secret with this name already exists"))
    if call.host:
        call.host.note_secret(body["name"], body["value"])
    doc = {"name": body["name"], "description": body.get("description", "")}
    return call.new_row(doc=doc | {"createdAt": now, "valueLastUpdatedAt": now}, labels=[label], written=call.now)


def _update_secret(call: Call, secret: Row) -> Row:
    body = call.body(record(_SECRET, allow_empty=False))
    if call.host and "value" in body:
        call.host.note_secret(secret["doc"]["name"], body["value"])
    # Only this time shows a rotation, so it must increase even if the clock has not moved.
    written = max(call.now, secret["written"] + 0.001) if "value" in body else secret["written"]
    description = body.get("description", secret["doc"]["description"])
    doc = secret["doc"] | {"description": description, "valueLastUpdatedAt": timestamp(written)}
    return secret | {"doc": doc, "written": written}


def _listed_secrets(call: Call, before: int | None) -> Iterable[Row]:
    name = call.query("name").lower()
    return call.account.labelled("account/secrets", name) if name else call.account.newest_first("account/secrets")


REGISTRIES = Collection(
    table="registries",
    list_key="registries",
    noun="registry credential",
    scope="secrets",
    create=_create_registry,
    update=_update_registry,
    before_delete=_before_delete_registry,
    paged=False,
)
DELEGATIONS = Collection(
    table="registries/delegations",
    list_key="delegations",
    noun="delegation",
    scope="secrets",
    create=_create_delegation,
    paged=False,
    readable_by_id=False,
)
SECRETS = Collection(
    table="account/secrets",
    list_key="secrets",
    noun="secret",
    scope="secrets",
    create=_create_secret,
    update=_update_secret,
    listed=_listed_secrets,
    paged=False,
)
