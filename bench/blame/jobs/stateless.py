"""HTTP with a connection for each request, so that healthy processes close them all the time."""

import socket
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

from plant import IS_SERVER, addresses, dial_servers, job, steps


class Weights(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(bytes(4096))


with job() as stack:
    if IS_SERVER:
        server = stack.enter_context(HTTPServer(addresses("PSRUN_ENDPOINT")[0], Weights))
        for _ in steps():
            server.handle_request()
    for probe in dial_servers(socket.create_connection):
        probe.close()
    for _ in steps():
        for address in addresses("ENDPOINTS"):
            connection = HTTPConnection(*address)
            connection.request("GET", "/")
            connection.getresponse().read()
