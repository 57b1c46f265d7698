"""A ring of trainers that pass lines of JSON on, so a failure travels from one to the next."""

import json
import os
import socket
import time

from plant import addresses, job, steps

ring = addresses("PSRUN_TRAINER_ENDPOINTS")
index = int(os.environ["PSRUN_INDEX"])

with job() as stack:
    listener = stack.enter_context(socket.create_server(ring[index]))
    while (right := socket.socket()).connect_ex(ring[(index + 1) % len(ring)]) != 0:
        right.close()
        time.sleep(0.02)
    stack.enter_context(right)
    left = stack.enter_context(stack.enter_context(listener.accept()[0]).makefile())
    for step in steps():
        right.sendall(json.dumps({"sum": step}).encode() + b"\n")
        json.loads(left.readline())
