"""A Celery application: as a module, its tasks; as a program, a caller."""

import os

from celery import Celery

app = Celery("tasks", broker=os.environ["BROKER_URL"], backend="rpc://")


@app.task(name="double")
def double(number):
    return 2 * number


if __name__ == "__main__":
    print(double.delay(21).get(timeout=90), len(app.control.ping(timeout=60, limit=1)))
