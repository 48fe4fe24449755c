"""A web server for a folder, on loopback."""

import contextlib
import functools
import http.server
import threading


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves no ranges. `?unsized` leaves out the length, and `?cut` stops half way."""

    def send_header(self, key, value):
        if not (key == "Content-Length" and self.path.endswith("?unsized")):
            super().send_header(key, value)

    def copyfile(self, source, output):
        data = source.read()
        with contextlib.suppress(OSError):
            output.write(data[: len(data) // 2] if self.path.endswith("?cut") else data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(folder, tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https://localhost' if tls else 'http://127.0.0.1'}:{server.server_port}"
        finally:
            server.shutdown()
