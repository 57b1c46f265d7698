"""XML-RPC, whose client tries a failed call once more."""

import socket
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from plant import IS_SERVER, addresses, dial_servers, job, steps

with job() as stack:
    if IS_SERVER:
        server = SimpleXMLRPCServer(addresses("PSRUN_ENDPOINT")[0], logRequests=False)
        stack.enter_context(server).register_function(lambda step: step, "push")
        for _ in steps():
            server.handle_request()
    for probe in dial_servers(socket.create_connection):
        probe.close()
    proxies = [ServerProxy(f"http://{host}:{port}") for host, port in addresses("ENDPOINTS")]
    for step in steps():
        for proxy in proxies:
            proxy.push(step)
