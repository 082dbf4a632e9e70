"""A lean HTTP client for load, which leaves most of the machine to the server."""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import uvloop


def request(method: str, path: str, body: object = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + content


@dataclass
class Traffic:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)

    @property
    def rate(self) -> float:
        """Successes a second."""
        return sum(n for status, n in self.statuses.items() if status < 300) / self.seconds

    def milliseconds(self, quantile: float = 0.5) -> float:
        return 1000 * float(np.quantile(self.latencies, quantile))


def send(
    port: int,
    requests: Iterable[bytes],
    connections: int = 1,
    seconds: float = 1e9,
    rate: float = math.inf,
) -> Traffic:
    """Each connection sends its next request on the reply to its last, all at most at `rate`."""
    traffic, waiting, started = Traffic(), enumerate(requests), time.perf_counter()

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, message in waiting:
            if max(number / rate, time.perf_counter() - started) > seconds:
                break
            if (early := started + number / rate - time.perf_counter()) > 0:
                writer.close()  # The server would close an idle connection.
                await asyncio.sleep(early)
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            sent = time.perf_counter()
            writer.write(message)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(
                int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
            )
            traffic.latencies.append(time.perf_counter() - sent)
            traffic.statuses[int(head[9:12])] += 1
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(connection() for _ in range(connections)))

    uvloop.run(everyone())
    traffic.seconds = time.perf_counter() - started
    return traffic


def megabytes(pid: int, measure: str = "VmRSS") -> int:
    """A process's memory in use, or its peak as `VmHWM`."""
    return (
        int(Path(f"/proc/{pid}/status").read_text().partition(f"{measure}:")[2].split()[0]) // 1024
    )
