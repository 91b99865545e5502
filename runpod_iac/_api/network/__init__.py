"""From a request to bytes on a socket and back: connections, proxies and TLS.

httpx's own transport times each read by itself, so a server that sends a byte now and then is never timed out, and
nothing can interrupt its name look-up or its handshakes. Here every wait checks the request's `Deadline`. The protocols
themselves are left to the libraries that httpx uses: h11, socksio and ssl.
"""
