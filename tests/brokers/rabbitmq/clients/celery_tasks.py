"""A Celery application whose broker is named by the environment."""

import os

from celery import Celery

app = Celery("celery_tasks", broker=os.environ["BROKER_URL"], backend="rpc://")


@app.task
def add(first, second):
    return first + second


if __name__ == "__main__":
    print(add.delay(2, 3).get(timeout=60))
    print(add.apply_async((4, 5), countdown=0.2).get(timeout=60))
    print(len(app.control.ping(timeout=30, limit=1)))
