"""Stands in for the node's part of the DRA driver gpu.example.com, until its stdin ends.

It prepares any claim, and gives a container nothing. It prints a line once the kubelet has taken it.
"""

import importlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

PROTOS = Path(__file__).resolve().parents[3] / "proto/kubelet"
SOCKET = Path("/var/lib/kubelet/plugins_registry/gpu.sock")


def main() -> None:
    with tempfile.TemporaryDirectory() as generated:
        subprocess.run(["protoc", f"-I{PROTOS}", f"--python_out={generated}", "dra.proto",
                        "plugin_registration.proto"], check=True)
        sys.path.append(generated)
        dra, registration = map(importlib.import_module, ("dra_pb2", "plugin_registration_pb2"))

    def get_info(_request: bytes, _context: object) -> bytes:
        info = registration.PluginInfo(type="DRAPlugin", name="gpu.example.com", supported_versions=["v1.DRAPlugin"])
        return bytes(info.SerializeToString())

    def notify(request: bytes, _context: object) -> bytes:
        print(registration.RegistrationStatus.FromString(request).error or "registered", flush=True)
        return b""

    def accept(request: bytes, _context: object) -> bytes:
        """Prepare's and Unprepare's messages are alike on the wire."""
        claims = dra.NodePrepareResourcesRequest.FromString(request).claims
        answers = {claim.uid: dra.NodePrepareResourceResponse() for claim in claims}
        return bytes(dra.NodePrepareResourcesResponse(claims=answers).SerializeToString())

    services = {
        "pluginregistration.Registration": {"GetInfo": get_info, "NotifyRegistrationStatus": notify},
        f"{dra.DESCRIPTOR.package}.DRAPlugin": {"NodePrepareResources": accept, "NodeUnprepareResources": accept},
    }
    server = grpc.server(ThreadPoolExecutor(), [
        grpc.method_handlers_generic_handler(service, {
            name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()})
        for service, methods in services.items()])
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    sys.stdin.read()
    server.stop(0).wait()
    SOCKET.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
