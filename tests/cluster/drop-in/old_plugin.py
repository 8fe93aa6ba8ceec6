"""old_plugin.py RESOURCE COUNT ANSWER stands in for the Mellanox shared plugin until its stdin ends.

As that plugin does, it numbers its IDs from 0, asks for no PreStart, gives every container the
same devices, and registers once. ANSWER is its ContainerAllocateResponse, in JSON.
"""

import importlib
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import json_format

PROTOS = Path(__file__).resolve().parents[3] / "proto/kubelet"
DIRECTORY = Path("/var/lib/kubelet/device-plugins")


def load_api() -> Any:
    with tempfile.TemporaryDirectory() as generated:
        subprocess.run(["protoc", f"-I{PROTOS}", f"--python_out={generated}", "device_plugin.proto"], check=True)
        sys.path.append(generated)
        return importlib.import_module("device_plugin_pb2")


def main(resource: str, count: str, answer: str) -> None:
    api = load_api()
    socket = DIRECTORY / f"{resource.split('/')[1]}.sock"
    stopping = threading.Event()

    def list_and_watch(_request: bytes, _context: object) -> Iterator[bytes]:
        devices = [api.Device(ID=str(number), health="Healthy") for number in range(int(count))]
        yield api.ListAndWatchResponse(devices=devices).SerializeToString()
        stopping.wait()

    def allocate(request: bytes, _context: object) -> bytes:
        edits = json_format.Parse(answer, api.ContainerAllocateResponse())
        containers = len(api.AllocateRequest.FromString(request).container_requests)
        return bytes(api.AllocateResponse(container_responses=[edits] * containers).SerializeToString())

    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    })])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    # Go's gRPC refuses the default authority, which is the socket's path.
    with grpc.insecure_channel(f"unix:{DIRECTORY}/kubelet.sock", [("grpc.default_authority", "localhost")]) as kubelet:
        kubelet.unary_unary("/v1beta1.Registration/Register")(
            api.RegisterRequest(version="v1beta1", endpoint=socket.name, resource_name=resource).SerializeToString())
    sys.stdin.read()
    stopping.set()
    server.stop(0).wait()
    socket.unlink(missing_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
