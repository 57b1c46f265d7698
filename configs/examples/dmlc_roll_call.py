"""Stands in for a ps-lite program: all report to the scheduler, which ranks them by address."""

import os
import socket
import time

ROOT = (os.environ["DMLC_PS_ROOT_URI"], int(os.environ["DMLC_PS_ROOT_PORT"]))
ROLE = os.environ["DMLC_ROLE"]


def schedule() -> None:
    members = []
    with socket.create_server(ROOT) as listener:
        for _ in range(int(os.environ["DMLC_NUM_SERVER"]) + int(os.environ["DMLC_NUM_WORKER"])):
            connection = listener.accept()[0]
            role, host, port = connection.makefile().readline().split()
            members.append((role, host, int(port), connection))
    members.sort(key=lambda member: member[:3])
    roles = [member[0] for member in members]
    for position, (role, _, _, connection) in enumerate(members):
        connection.sendall(f"{position - roles.index(role)}\n".encode())


def connect() -> socket.socket:
    while True:
        try:
            return socket.create_connection(ROOT)
        except ConnectionRefusedError:
            time.sleep(0.05)


def report() -> None:
    with connect() as scheduler:
        scheduler.sendall(f"{ROLE} {os.environ['DMLC_NODE_HOST']} {os.environ['PORT']}\n".encode())
        print(f"I am {ROLE} {int(scheduler.makefile().readline())}")


if ROLE == "scheduler":
    schedule()
else:
    report()
