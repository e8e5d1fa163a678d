"""Stub servers for the real routers to stand before. Everything listens on loopback alone."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web

LOOPBACK = "127.0.0.1"
START_S = 30
_QUIET = logging.Logger("stubs", logging.CRITICAL)  # a router first tries gRPC, which a stub does not speak


@dataclass
class Call:
    """A request as a stub got it. It is answered once `finish` is set."""

    server: int
    rank: int | None  # in the header that both engines read
    body: dict[str, Any]
    finish: asyncio.Event


def listening_socket() -> socket.socket:
    return socket.create_server((LOOPBACK, 0))


def free_port() -> int:
    with listening_socket() as found:
        return int(found.getsockname()[1])


class Stubs:
    def __init__(self, count: int, holds: bool) -> None:
        """With `holds`, an answer waits for its call's `finish`."""
        self.calls: asyncio.Queue[Call] = asyncio.Queue()
        self._holds = holds
        self._sockets = [listening_socket() for _ in range(count)]
        self.ports = [each.getsockname()[1] for each in self._sockets]

    async def _answer(self, request: web.Request) -> web.Response:
        server = self.ports.index(request.get_extra_info("sockname")[1])
        if request.path.endswith("server_info"):
            return web.json_response({"dp_size": 1})  # as SGLang says even under attention DP
        if request.path.startswith("/health"):
            return web.json_response({})
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": [{"id": "stub", "object": "model"}]})
        if request.path == "/tokenize":
            body = await request.json()
            text = body.get("prompt") or " ".join(each["content"] for each in body["messages"])
            tokens = [zlib.crc32(word.encode()) % 2**17 for word in text.split()]
            return web.json_response({"tokens": tokens, "count": len(tokens), "max_model_len": 2**20})
        if not request.path.endswith("completions"):
            raise web.HTTPNotFound
        rank = request.headers.get("X-Data-Parallel-Rank")
        call = Call(server, rank if rank is None else int(rank), await request.json(), asyncio.Event())
        self.calls.put_nowait(call)
        if self._holds:
            await call.finish.wait()
        choice = {"index": 0, "text": "ok", "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "kv_transfer_params": {"do_remote_prefill": True}})

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        application = web.Application(client_max_size=2**26)
        application.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(application, shutdown_timeout=0.1, logger=_QUIET)
        await runner.setup()
        try:
            for each in self._sockets:
                await web.SockSite(runner, each).start()
            yield
        finally:
            await runner.cleanup()


@asynccontextmanager
async def router(words: Sequence[str], workers: int, folder: Path) -> AsyncIterator[ClientSession]:
    """Start a router's command, and give a client of it once it has so many healthy workers."""
    assert words[words.index("--host") + 1] == words[words.index("--prometheus-host") + 1] == LOOPBACK
    address = f"http://{LOOPBACK}:{words[words.index('--port') + 1]}"
    environment = {"PATH": os.path.dirname(sys.executable), "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    environment["HF_ENDPOINT"] = address  # a router may look for a tokenizer, and must not leave this machine
    log = folder / "router.log"
    with log.open("w") as output:
        process = subprocess.Popen(words, env=environment, cwd=folder, stdout=output, stderr=output)
    try:
        async with ClientSession(
            address, timeout=ClientTimeout(total=60), connector=TCPConnector(limit=0)
        ) as session:
            for _ in range(10 * START_S):
                if process.poll() is not None or await _healthy_workers(session) >= workers:
                    break
                await asyncio.sleep(0.1)
            assert await _healthy_workers(session) == workers, log.read_text()[-3000:]
            async with session.get("/health") as response:  # which the files' readiness checks ask
                assert response.status == 200
            yield session
    finally:
        process.kill()
        process.wait()


async def _healthy_workers(session: ClientSession) -> int:
    with suppress(ClientError):
        async with session.get("/workers") as response:
            return sum(each["is_healthy"] for each in (await response.json())["workers"])
    return 0
