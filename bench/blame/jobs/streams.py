"""Synchronous servers and trainers on asyncio's streams."""

from __future__ import annotations

import asyncio
import socket

from plant import IS_SERVER, TRAINERS, addresses, dial_servers, job, steps


async def main() -> None:
    peers: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    if IS_SERVER:
        host, port = addresses("PSRUN_ENDPOINT")[0]
        # It listens until the process ends.
        await asyncio.start_server(lambda r, w: peers.append((r, w)), host, port)
        while len(peers) < TRAINERS:
            await asyncio.sleep(0.01)
    else:
        for server in dial_servers(socket.create_connection):
            peers.append(await asyncio.open_connection(sock=server))
    try:
        for _ in steps():
            for _reader, writer in peers:
                writer.write(bytes(4096))
                await writer.drain()
            await asyncio.gather(*(reader.readexactly(4096) for reader, _writer in peers))
    finally:
        for _reader, writer in peers:
            writer.close()


with job():
    asyncio.run(main())
