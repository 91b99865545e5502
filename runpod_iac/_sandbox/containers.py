"""The container fields that templates, endpoints, pods and clusters share."""

from __future__ import annotations

import json
import shlex

from runpod_iac._sandbox import images
from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal, invalid
from runpod_iac._sandbox.shapes import array, integer, mapping, matching, nullable, record, text

_WORDS = array(text())
_EXEC_FORM = {"entrypoint": _WORDS, "cmd": _WORDS}
FIELDS = {
    **_EXEC_FORM,
    "image": text(1),
    "args": text(),
    "disk": integer(1),
    "env": mapping(text()),
    "ports": array(matching(r"\d{1,9}/(http|tcp)")),
    "registry": nullable(text()),
}
BLANK: Json = {"image": "", "args": "", "disk": 10, "env": {}, "ports": [], "registry": None}


def container_of(doc: Json) -> Json:
    return {key: doc[key] for key in BLANK}


def named_template(call: Call, body: Json, serverless: bool) -> Json:
    """Return the template that the body names, or an empty dict."""
    if "templateId" not in body:
        return {}
    template: Json = call.find("templates", body["templateId"], "template")["doc"]
    if template["serverless"] != serverless:
        raise Refusal(422, f"templateId must name a {'serverless' if serverless else 'pod'} template")
    return template


def without_null_registry(body: Json) -> Json:
    """A template ignores `registry: null`, and only "" clears it. An endpoint keeps its container in a template."""
    return {key: value for key, value in body.items() if key != "registry" or value is not None}


def edited(call: Call, old: Json, body: Json, template: Json | None = None) -> Json:
    """Merge the container fields. The body overrides the template, which overrides `old`."""
    container = container_of(template or old)
    container |= {key: body[key] for key in BLANK if key in body}
    if template:
        container["env"] = {**template["env"], **body.get("env", {})}
    container["args"] = _stored_command(container["args"], body)
    container["registry"] = container["registry"] or None
    if not container["image"]:
        raise invalid("$: missing property 'image'")
    images.require_exists(container["image"])
    if container["registry"]:
        call.find("registries", container["registry"], "registry credential")
    if sum(port.endswith("/http") for port in container["ports"]) > 10:
        raise Refusal(400, "at most 10 HTTP ports can be exposed")
    return container | _exec_form(container["args"])


def replaced(doc: Json, container: Json) -> Json:
    """Replace the container fields of `doc`. The old `cmd` and `entrypoint` go too, because empty ones are omitted."""
    return {key: value for key, value in doc.items() if key not in _EXEC_FORM} | container


def _exec_form(args: str) -> Json:
    try:
        parts = json.loads(args) if args.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        parts = None
    if parts is None or any(record(_EXEC_FORM)(parts, "")):
        try:
            parts = {"cmd": shlex.split(args)}
        except ValueError:
            parts = {"cmd": args.split()}
    return {key: words for key, words in parts.items() if words}


def _stored_command(args: str, body: Json) -> str:
    sent = {key: body[key] for key in _EXEC_FORM if key in body}
    if not sent:
        return args
    current = _exec_form(args)
    if "args" in body:
        if any(words != current.get(key, []) for key, words in sent.items()):
            raise Refusal(400, "args disagrees with entrypoint or cmd")
        return args
    parts = {key: words for key in _EXEC_FORM if (words := (current | sent).get(key))}
    return json.dumps(parts, separators=(",", ":"), ensure_ascii=False) if parts else ""
