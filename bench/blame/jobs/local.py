"""Pickles over Unix sockets, whose order of closing psrun cannot see."""

import pickle
import socket
import time

from plant import IS_SERVER, TRAINERS, job, steps

with job() as stack:
    own = stack.enter_context(socket.socket(socket.AF_UNIX))
    if IS_SERVER:
        own.bind("\0server")
        own.listen()
        peers = [stack.enter_context(own.accept()[0]) for _ in range(TRAINERS)]
    else:
        while own.connect_ex("\0server") != 0:
            time.sleep(0.02)
        peers = [own]
    inputs = [stack.enter_context(peer.makefile("rb")) for peer in peers]
    for step in steps():
        for peer in peers:
            peer.sendall(pickle.dumps([step] * 100))
        for each in inputs:
            pickle.load(each)
