"""A kubectl for a cluster that is the file $FAKE_CLUSTER. It logs its calls beside that, and knows only the plugin's."""

import json
import os
import sys
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Object = dict[str, Any]
FILE = os.environ["FAKE_CLUSTER"]


def selected(objects: list[Object], fields: str, labels: str = "") -> list[Object]:
    def value(each: Any, path: str) -> str:
        for key in ("source.component" if path == "source" else path).split("."):
            each = each.get(key, {})
        return each or ""

    for term in filter(None, fields.split(",")):
        path, wanted = term.split("=")
        objects = [each for each in objects if (value(each, path.rstrip("!")) == wanted) != path.endswith("!")]
    for key, wanted in (term.split("=") for term in labels.split(",") if term):
        objects = [each for each in objects if each["metadata"].get("labels", {}).get(key) == wanted]
    return objects


def listing(cluster: Object, kind: str, namespace: str) -> list[Object]:
    if kind not in cluster:
        sys.exit("Error from server (NotFound): the server could not find the requested resource")
    if kind in cluster["forbidden"] and namespace not in cluster["own_namespaces"]:
        sys.exit(f"Error from server (Forbidden): {kind} is forbidden")
    return [each for each in cluster[kind] if not namespace or each["metadata"]["namespace"] == namespace]


def get_raw(cluster: Object, url: str) -> Object:
    address = urlsplit(cluster["added_to_raw"] + url)
    parts = address.path.removeprefix(cluster["root"]).split("/")
    if not address.path.startswith(cluster["root"]) or parts[1] not in ("api", "apis", "version"):
        sys.exit("Error from server (NotFound)")
    if parts[1] == "version":
        return {}
    query = dict(parse_qsl(address.query))
    objects = selected(listing(cluster, parts[-1], parts[-2] if "namespaces" in parts else ""),
                       query.get("fieldSelector", ""), query.get("labelSelector", ""))
    start = int(query.get("continue", 0))
    end = start + min(int(query["limit"]), cluster["page"])
    return {"items": objects[start:end], "metadata": {"continue": str(end)} if end < len(objects) else {}}


def answer(cluster: Object, words: list[str], flags: dict[str, str]) -> Object | str:
    namespace = flags.get("--namespace", "default")
    if words == ["version"]:
        return sys.exit(cluster["unreachable"]) if cluster["unreachable"] else {}
    if words == ["config", "view"]:
        return f"https://localhost{cluster['root']}"
    if words[:2] == ["auth", "can-i"]:
        return sys.exit(1) if "exec" in cluster["forbidden"] else "yes"
    if words == ["get"]:
        return get_raw(cluster, flags["--raw"])
    if words[:2] == ["get", "pod"]:
        return next(iter(selected(listing(cluster, "pods", namespace), f"metadata.name={words[2]}")), "")
    if words[0] == "get" and words[1].endswith(".resource.k8s.io"):
        kind = words[1].split(".")[0]
        objects = listing(cluster, "deviceclasses", "") if kind == "deviceclass" else listing(cluster, kind + "s", namespace)
        return next(iter(selected(objects, f"metadata.name={words[2]}")), "")
    if words == ["get", "events"]:
        return {"items": selected(listing(cluster, "events", namespace), flags["--field-selector"])}
    assert words[0] == "exec" and words[2:] == ["verbsharectl", "status"] and "exec" not in cluster["forbidden"]
    return cluster["agents"].get(words[1]) or sys.exit("verbsharectl: no agent answers")


def log(line: object) -> None:
    with open(FILE + ".log", "a") as file:
        file.write(json.dumps(line) + "\n")


def main() -> None:
    log(sys.argv[1:])
    try:
        with open(FILE) as file:
            reply = answer(json.load(file), [word for word in sys.argv[1:] if not word.startswith("-")],
                           dict(word.partition("=")[::2] for word in sys.argv[1:] if word.startswith("-")))
        print(reply if isinstance(reply, str) else json.dumps(reply), end="")
    finally:
        log(None)


main()
