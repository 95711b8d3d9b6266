"""The simulated log of `demo`."""

from pathlib import Path

import msgspec
import numpy as np

from streamrare.simulate import Source

_REQUESTS_PER_STEP = 500
_SERVICES = ("cart", "search", "billing", "catalog", "accounts", "shipping")
_ACTIONS = ("list", "view", "create", "update", "delete", "export", "status", "history")
_REGIONS = ("eu-west", "us-east", "ap-south")


class DemoLog:
    """After the deploy, version 2.0 of `cart` writes an order id into the route of half of its requests."""

    def __init__(self, path: Path, step_seconds: float) -> None:
        self.path, self.step_seconds = path, step_seconds
        self._rng, self._users = np.random.default_rng(0), Source.zipf(4000, 0.5, shift=200)

    def write_step(self, start: float, traffic_factor: int, *, is_deployed: bool) -> None:
        rng = self._rng
        users = self._users.draw(rng.poisson(traffic_factor * _REQUESTS_PER_STEP), rng).tolist()
        rows = []
        for user, (service_index, action_index, percentile, order_id) in zip(
            users,
            rng.integers(0, [len(_SERVICES), len(_ACTIONS), 100, 10**9], (len(users), 4)).tolist(),
            strict=True,
        ):
            service = _SERVICES[service_index]
            is_new_version = is_deployed and service == "cart"
            action = f"orders/{order_id}" if is_new_version and order_id % 2 else _ACTIONS[action_index]
            rows.append(
                {
                    "time": round(start + self.step_seconds / 100, 3),
                    "service": service,
                    "version": f"{service}-{1 + is_new_version}.0",
                    "region": _REGIONS[user % 3],
                    "route": f"/{service}/{action}",
                    "status": 200 if percentile < 96 else (404, 500)[percentile % 2],
                    "user": f"u{user}",
                    "duration_ms": 5 + order_id % 200,
                    "trace_id": f"{order_id * 0x9E3779B97F4A7C15 % 2**64:016x}",
                }
            )
        with self.path.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(rows))
