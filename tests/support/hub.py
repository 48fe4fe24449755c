"""A model hub of our own on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    """Answers a path in `files` with its bytes, or by calling it with the handler, and any other with 404.

    `requests` leaves out the probes, which ask for one byte.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.tokens = {}, [], set()
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        self.stalled, self.release = threading.Event(), threading.Event()

    def stalling(self, data):
        def answer(handler):
            if handler.is_probe:
                handler.send(data)
                return
            handler.begin(200, {"Content-Length": len(data)})
            handler.wfile.write(data[:1_000_000])
            self.stalled.set()
            self.release.wait(120)
            handler.wfile.write(data[1_000_000:])

        return answer

    def server_close(self):
        self.release.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.is_probe = self.headers["Range"] == "bytes=0-0"
        self.start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.server.tokens.add(self.headers["Authorization"])
        if not self.is_probe:
            self.server.requests.append(self.path[1:])
        answer = self.server.files.get(self.path[1:])
        if callable(answer):
            answer(self)
        elif answer is None:
            self.begin(404, {})
        else:
            self.send(answer)

    def send(self, data, cut_at=None):
        end = 1 if self.is_probe else len(data)
        extent = {"Content-Length": end - self.start, "Content-Range": f"bytes {self.start}-{end - 1}/{len(data)}"}
        self.begin(206 if self.headers["Range"] else 200, extent)
        self.wfile.write(data[self.start : min(end, cut_at or end)])

    def begin(self, status, headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()

    def log_message(self, *_):
        pass
