"""What `tactus serve` adds to a step, as vla-eval's own client sees it."""

import asyncio
import itertools
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from cases import EVERY
from PIL import Image, ImageOps
from race import ROOT, manifest, prepare
from targets import within
from vla_eval.connection import Connection
from vla_eval.protocol import numpy_codec
from vla_eval.protocol.messages import (
    Message,
    MessageType,
    pack_message,
    unpack_message,
)

sys.path.append(str(ROOT / "tests/python"))

STEPS = 40


def observations(described, photos):
    paths = itertools.cycle(sorted(photos.iterdir()))
    for _ in range(STEPS):
        yield {
            "images": {
                camera["name"]: np.array(
                    ImageOps.fit(
                        Image.open(next(paths)).convert("RGB"), camera["source"]
                    )
                )
                for camera in described["cameras"]
            },
            "state": np.array(described["state"]["offset"]),
            "task_description": "put the block on the tray",
        }


async def episode(url, steps):
    """Seconds from sending each step to having its answer. Packing is the client's work."""
    packed = [
        pack_message(Message(MessageType.OBSERVATION, step | {"step": k}))
        for k, step in enumerate(steps)
    ]
    times = []
    async with Connection(url, max_retries=1) as connection:
        await connection.start_episode({})
        for message in packed:
            began = perf_counter()
            await connection._ws.send(message)
            answer = unpack_message(await connection._ws.recv())
            times.append(perf_counter() - began)
            assert answer.type == MessageType.ACTION, answer.payload
    return times


def serve(options):
    """Steps follow one another at once, so each also waits for the last to be recorded."""
    import episode_files
    from conftest import Lab
    from serving import serving

    rows = []
    bundle = prepare(EVERY["recat-paper"], options.work, "f32") / "f32"
    for image_format in ("raw", "png"):
        steps = observations(manifest(bundle), options.work / "photos")
        numpy_codec.set_image_format(image_format)
        with (
            tempfile.TemporaryDirectory() as folder,
            serving(Lab(Path(folder)), bundle, "--threads", options.threads) as server,
        ):
            served = asyncio.run(episode(server.url, steps))
            topics = episode_files.read(server.results()[0]["recording"])

        model = sum(tick.tick_ms for tick in topics["/tick"].values())
        model += sum(plan.plan_ms for plan in topics["/plan"].values())
        title = f"recat-paper mean step: served, with {image_format} images, against the model"
        rows.append(within(title, 1e3 * np.mean(served), model / STEPS, 1.1))
    return rows
