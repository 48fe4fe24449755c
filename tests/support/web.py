"""A web server for a folder, on loopback."""

import contextlib
import functools
import http.server
import re
import threading
from pathlib import Path


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves no ranges. `?unsized` leaves out the length, and `?cut` stops half way.

    The server's `intercept` sees each request first. It returns the arguments of `reply`, or None for the file.
    """

    def do_GET(self):
        if (answer := self.server.intercept(self)) is None:
            super().do_GET()
        elif answer:  # An empty one says that it has written the response itself.
            self.reply(*answer)

    @property
    def content(self):
        return Path(self.translate_path(self.path)).read_bytes()

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def in_range(self):
        """The answer of a server that serves ranges."""
        data, asked = self.content, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-"))
        start, part = int(asked[1]), data[int(asked[1]) : int(asked[2] or len(data)) + 1]
        headers = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}", "Content-Length": len(part)}
        return 206, headers, part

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
def web_server(folder, tls=None, intercept=lambda _: None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        server.intercept = intercept
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https://localhost' if tls else 'http://127.0.0.1'}:{server.server_port}"
        finally:
            server.shutdown()


def playlist(*lines, end="#EXT-X-ENDLIST"):
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:1", *lines, end, ""])


def segments(names):
    return [f"#EXTINF:1,\n{name}" for name in names]
