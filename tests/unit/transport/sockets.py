import socket

import trio


def tcp_pair():
    """A plain socket for mqgate's end, and a trio stream for the test's."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        far = socket.create_connection(server.getsockname())
        return server.accept()[0], trio.SocketStream(trio.socket.from_stdlib_socket(far))
