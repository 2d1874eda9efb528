#!/usr/bin/python3
"""Runs a kernel with plain gRPC: no ICD, and no OpenCL library.

It needs Debian's python3-grpcio, python3-protobuf and protobuf-compiler:

    mkdir stubs && protoc -I proto/proto --python_out=stubs proto/proto/ferricl/v1/{command,device,program}.proto
    PYTHONPATH=stubs FERRICL_SERVERS=ferricl://... examples/grpc_client.py
"""

import hashlib
import os
import ssl
import struct
import sys
from urllib.parse import urlsplit

import grpc
from ferricl.v1 import command_pb2 as command
from ferricl.v1 import program_pb2 as program

SOURCE = b"kernel void squares(global int *out) { int i = get_global_id(0); out[i] = i * i; }"
COUNT = 8
DEVICE = "cpu0"

Metadata = list[tuple[str, str]]


def connect(address: str) -> tuple[grpc.Channel, Metadata]:
    """Trusts the daemon's own certificate if it has the address's fingerprint, or with none the usual authorities."""
    url = urlsplit(address)
    if url.scheme != "ferricl" or not (url.username and url.hostname and url.port):
        sys.exit("set FERRICL_SERVERS to an address from `ferricl token add`")
    metadata = [("authorization", f"Bearer {url.username}")]
    if not url.fragment:
        return grpc.secure_channel(url.netloc.split("@")[1], grpc.ssl_channel_credentials()), metadata
    certificate = ssl.get_server_certificate((url.hostname, url.port))
    if url.fragment != "sha256=" + hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest():
        sys.exit("the server's certificate does not have the address's fingerprint")
    options = [("grpc.ssl_target_name_override", "ferricl"), ("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(certificate.encode())
    channel = grpc.secure_channel(url.netloc.split("@")[1], credentials, options)
    return channel, metadata


def build(channel: grpc.Channel, metadata: Metadata) -> bytes:
    """The source includes no file, so the first response is the result."""
    call = channel.stream_stream(
        "/ferricl.v1.Compute/Build", program.BuildRequest.SerializeToString, program.BuildResponse.FromString
    )
    job = {"device_id": DEVICE, "output": "BINARY_TYPE_EXECUTABLE", "inputs": [{"source": SOURCE}]}
    result = next(call(iter([program.BuildRequest(job=job)]), metadata=metadata)).result
    if result.status:
        sys.exit(result.log)
    return bytes(result.binary)


def run(channel: grpc.Channel, metadata: Metadata, binary: bytes) -> bytes:
    """The client picks every id, so one batch does it all."""
    launch = {"kernel": 1, "arguments": [{"memory": 1}], "dimensions": 1, "global_size": {"x": COUNT, "y": 1, "z": 1}}
    whole_buffer = {"memory": 1, "size": {"x": 4 * COUNT, "y": 1, "z": 1}, "buffer": {}}
    batch = command.CommandBatch(
        open={"version": 1, "device_id": DEVICE, "client_name": "grpc_client.py"},
        commands=[
            {"create_buffer": {"memory": 1, "size": 4 * COUNT}},
            {"create_program": {"program": 1, "binary": binary}},
            {"create_kernel": {"kernel": 1, "program": 1, "name": "squares"}},
            {"enqueue": {"event": 1, "launch": launch}},
            {"enqueue": {"event": 2, "wait_for": [1], "read": {"source": whole_buffer}}},
        ],
    )
    call = channel.stream_stream(
        "/ferricl.v1.Compute/Execute", command.CommandBatch.SerializeToString, command.ReportBatch.FromString
    )
    data = b""
    for reports in call(iter([batch]), metadata=metadata):
        for report in reports.reports:
            if report.completion.status:
                sys.exit(report.completion.reason)
            data += report.data.bytes
    return data


def main() -> None:
    channel, metadata = connect(os.environ.get("FERRICL_SERVERS", ""))
    print(*struct.unpack(f"<{COUNT}i", run(channel, metadata, build(channel, metadata))))


if __name__ == "__main__":
    main()
