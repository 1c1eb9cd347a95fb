"""Lets a node read and write the driver's cache, on a disk that only the driver may see.

No worker can call a driver, so the driver's threads fetch each request from an actor.
"""

import asyncio
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import ray
from ray.actor import ActorProxy

SERVING_THREADS = 4

Value = TypeVar("Value")
Request = Callable[[Any], Any]  # to be called on the driver's cache
Answer = tuple[Any, Exception | None]


class Relay:
    """The actor's side: it pairs each request with its answer."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[str, Request] | None] = asyncio.Queue()
        self._answers: dict[str, asyncio.Future[Answer]] = {}

    async def ask(self, request: Request) -> Answer:
        answer = self._answers[key := uuid.uuid4().hex] = asyncio.Future()
        self._requests.put_nowait((key, request))
        return await answer

    async def next_request(self) -> tuple[str, Request] | None:
        return await self._requests.get()

    async def answer(self, key: str, answer: Answer) -> None:
        self._answers.pop(key).set_result(answer)

    async def dismiss_servers(self) -> None:
        for _ in range(SERVING_THREADS):
            self._requests.put_nowait(None)


def ask_driver(relay: ActorProxy[Relay], request: Callable[[Any], Value]) -> Value:
    """The worker's side: what the request returns, or raises, in the driver."""
    value, error = ray.get(relay.ask.remote(request))
    if error:
        raise error
    return value


@contextmanager
def serving(relay: ActorProxy[Relay], cache: object) -> Iterator[None]:
    """The driver's side: it answers requests for as long as the block lasts."""

    def serve() -> None:
        with suppress(ray.exceptions.RayError):  # the actor has been ended
            while asked := ray.get(relay.next_request.remote()):
                key, request = asked
                try:
                    relay.answer.remote(key, (request(cache), None))
                except Exception as error:
                    relay.answer.remote(key, (None, error))

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(SERVING_THREADS)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        relay.dismiss_servers.remote()
        for thread in threads:
            thread.join(timeout=1)
