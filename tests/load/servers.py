"""Applications for uvicorn and Celery, in which each request or task holds one conversation."""

import os

from workers import converse


async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": converse(scope["path"][1:]).encode()})


if folder := os.environ.get("QUEUE_FOLDER"):
    from pathlib import Path

    from celery import Celery

    queue = Celery(broker="filesystem://")
    folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), folder)
    queue.conf.broker_transport_options = folders | {"polling_interval": 0.05}

    @queue.task
    def talk(name):
        Path(folder).with_name(f"{converse(name)}.done").touch()
