"""Python's end of the connection. Unity is the client: it calls with its news, and waits for the reply."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import grpc

from matinee.envs.unity import messages

# Some later versions call this one. Answering lets them say which version they are.
LATER_SERVICE = f"{messages.SERVICE}Proto"
OPTIONS = [
    ("grpc.so_reuseport", 0),  # or two servers could be given one port
    ("grpc.max_receive_message_length", -1),
]


class _DaemonThreads(ThreadPoolExecutor):
    """Python does not exit while a pool's thread is busy, and a call waits here between any two steps."""

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        threading.Thread(target=lambda: future.set_result(function(*args, **kwargs)), daemon=True).start()
        return future


class Server:
    """Listens on a free port of loopback. Each call is put in `calls`, and takes the next of `replies`."""

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        answer: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(self._answer)
        methods = {messages.METHOD: answer}
        services = messages.SERVICE, LATER_SERVICE
        handlers = [grpc.method_handlers_generic_handler(service, methods) for service in services]
        self._server = grpc.server(_DaemonThreads(), handlers, options=OPTIONS)
        self.port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def _answer(self, call: bytes, context: grpc.ServicerContext) -> bytes:
        self.calls.put(call)
        return self.replies.get()

    def close(self) -> None:
        self.replies.put(b"")  # frees the thread of a call that still waits
        self._server.stop(grace=None)
