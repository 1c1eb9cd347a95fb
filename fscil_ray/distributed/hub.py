"""Lets workers call objects that live in the driver, which Ray alone has no way to do.

So only the driver touches its own disk, and the nodes need to share none with it.
"""

import asyncio
import pickle
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import ray
from ray import cloudpickle

from fscil_ray.distributed.ray_internals import ON_HEAD

SERVING_THREADS = 4


@ray.remote(num_cpus=0, resources=ON_HEAD, max_restarts=-1, max_task_retries=-1)
class _Relay:
    """Passes bytes only, and so imports nothing. After a restart, the callers ask again."""

    def __init__(self) -> None:
        self.questions: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        self.answers: dict[str, asyncio.Future[bytes]] = {}

    async def ask(self, question: bytes) -> bytes:
        ticket = uuid.uuid4().hex
        answer = self.answers[ticket] = asyncio.get_running_loop().create_future()
        self.questions.put_nowait((ticket, question))
        return await answer

    async def exchange(self, ticket: str, answer: bytes) -> tuple[str, bytes]:
        """Delivers the last answer, and waits for the next question."""
        if ticket in self.answers:
            self.answers.pop(ticket).set_result(answer)
        return await self.questions.get()

    async def dismiss(self) -> None:
        for _ in range(SERVING_THREADS):
            self.questions.put_nowait(("", b""))


@lru_cache(maxsize=256)
def named_actor(name: str) -> Any:
    return ray.get_actor(name)


@dataclass(frozen=True)
class Proxy:
    """Its methods run on an object in the driver. A call may arrive twice."""

    relay: str
    service: str

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(_call, self.relay, self.service, method)


def _call(relay: str, service: str, method: str, *arguments: Any) -> Any:
    question = cloudpickle.dumps((service, method, arguments))
    failed, value = pickle.loads(ray.get(named_actor(relay).ask.remote(question)))
    if failed:
        raise value
    return value


class Hub:
    def __init__(self) -> None:
        self._name = f"hub-{uuid.uuid4().hex}"
        self._services: dict[str, object] = {}

    def serve(self, service: object) -> Any:
        """Returns a stand-in to send to workers. The object's methods get called from threads."""
        name = str(len(self._services))
        self._services[name] = service
        return Proxy(self._name, name)

    def __enter__(self) -> Self:
        relay_class: Any = _Relay
        self._relay = relay_class.options(name=self._name).remote()
        self._threads = [
            threading.Thread(target=self._answer, daemon=True) for _ in range(SERVING_THREADS)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._relay.dismiss.remote()  # Ray would report each call that the kill cuts short
        for thread in self._threads:
            thread.join(timeout=1)
        ray.kill(self._relay)
        for thread in self._threads:
            thread.join(timeout=5)

    def _answer(self) -> None:
        ticket, answer = "", b""
        with suppress(ray.exceptions.RayError):  # the relay has been ended
            while True:
                ticket, question = ray.get(self._relay.exchange.remote(ticket, answer))
                if not ticket:
                    return
                try:
                    service, method, arguments = pickle.loads(question)
                    value = getattr(self._services[service], method)(*arguments)
                    answer = cloudpickle.dumps((False, value))
                except Exception as error:
                    answer = cloudpickle.dumps((True, error))
