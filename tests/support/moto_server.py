"""A program that serves moto's S3 on the given port of loopback, until its standard input closes."""

import logging
import sys
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server


def serve(port):
    app = create_backend_app("s3")
    one_at_a_time = threading.Lock()

    def serialised(environ, start_response):
        # moto checks a condition and then writes, with no lock between, so two racing PUTs could both win.
        with one_at_a_time:
            return list(app(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", port, serialised, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # Ends with the test run, however that ends.


if __name__ == "__main__":
    serve(int(sys.argv[1]))
