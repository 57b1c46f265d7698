"""Synchronous servers and trainers on multiprocessing.connection."""

from multiprocessing.connection import Client, Listener

from plant import IS_SERVER, TRAINERS, addresses, dial_servers, job, steps

with job() as stack:
    if IS_SERVER:
        # It stops listening once everyone has come.
        with Listener(addresses("PSRUN_ENDPOINT")[0], backlog=TRAINERS) as listener:
            peers = [stack.enter_context(listener.accept()) for _ in range(TRAINERS)]
    else:
        peers = [stack.enter_context(peer) for peer in dial_servers(Client)]
    for step in steps():
        if IS_SERVER:
            total = sum(peer.recv() for peer in peers)
            for peer in peers:
                peer.send(total)
        else:
            for peer in peers:
                peer.send(step)
                peer.recv()
