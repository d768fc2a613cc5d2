"""moto's S3 server on loopback."""

from contextlib import contextmanager

from eigentwin.platform.storage.directory import StorageDirectory


@contextmanager
def serve_bucket(monkeypatch, bucket):
    """Yield the URI of a prefix in a new bucket."""
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        host, port = server.get_host_and_port()
        uri = f"s3://{bucket}/prefix?endpoint_override={host}:{port}&scheme=http&region=us-east-1"
        StorageDirectory.from_location(f"{uri}&allow_bucket_creation=true").create()
        yield uri
    finally:
        server.stop()
