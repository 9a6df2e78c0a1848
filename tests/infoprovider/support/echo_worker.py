"""A child for the worker's tests."""

import ctypes
import os

from infoprovider.support.worker import WorkerError, serve


def handle(request: str) -> str:
    match request.split():
        case ["pid"]:
            print("noise from a library", flush=True)
            return str(os.getpid())
        case ["refuse"]:
            raise WorkerError("no such job")
        case ["crash"]:
            os._exit(3)
        case ["hang"]:
            ctypes.PyDLL(None).sleep(60)  # with the GIL held, as the bindings do
    return request


if __name__ == "__main__":
    serve(handle, str)
