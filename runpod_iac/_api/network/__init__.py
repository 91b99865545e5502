"""How a request reaches its host: connections, proxies and TLS.

httpcore speaks HTTP and keeps the pool of connections. The sockets under it are ours, because httpcore times each
read separately, so a server that sends a byte now and then is never timed out. Nor can anything interrupt its name
look-up or its handshakes. On our sockets every wait checks the request's `Deadline`.
"""
