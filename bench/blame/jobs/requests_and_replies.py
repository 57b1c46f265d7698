"""ZeroMQ, which hides a closed connection, so that peers only run out of patience."""

import zmq
from plant import IS_SERVER, addresses, job, steps

with job() as stack:
    peer = zmq.Context().socket(zmq.REP if IS_SERVER else zmq.REQ)
    stack.callback(peer.close, linger=0)
    (peer.bind if IS_SERVER else peer.connect)("tcp://{}:{}".format(*addresses("ENDPOINTS")[0]))
    for step in steps():
        peer.rcvtimeo = 500 if step > 20 else -1
        if not IS_SERVER:
            peer.send(b"gradient")
        peer.recv()
        if IS_SERVER:
            peer.send(b"weights")
