"""Forwards the connections of an inherited listening socket to the API server, in the cluster's network."""

import asyncio
import socket
import sys
from contextlib import closing, suppress


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def _forward(reader, writer):
    with closing(writer), suppress(OSError):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", 443)
        await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))


async def _serve(descriptor):
    server = await asyncio.start_server(_forward, sock=socket.socket(fileno=descriptor))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
