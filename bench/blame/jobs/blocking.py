"""Synchronous servers and trainers on blocking sockets."""

import socket
import struct

from plant import IS_SERVER, TRAINERS, addresses, dial_servers, job, steps

with job() as stack:
    if IS_SERVER:
        listener = stack.enter_context(socket.create_server(addresses("PSRUN_ENDPOINT")[0]))
        peers = [stack.enter_context(listener.accept()[0]) for _ in range(TRAINERS)]
    else:
        peers = [stack.enter_context(peer) for peer in dial_servers(socket.create_connection)]
    for step in steps():
        for peer in peers:
            peer.sendall(struct.pack("d", step))
        for peer in peers:
            struct.unpack("d", peer.recv(8, socket.MSG_WAITALL))
