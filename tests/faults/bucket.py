"""Serves an empty gs://bucket on a loopback port. TensorStore needs one header that the emulator omits."""

import contextlib
import sys
import threading

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server


def download(request, response, storage, *arguments, plain=objects.download, **options):
    with contextlib.suppress(NotFound):
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = str(stored["generation"])
    plain(request, response, storage, *arguments, **options)


for _, methods in server.HANDLERS:
    if methods.get("GET") is objects.download:
        methods["GET"] = download
objects.download = download
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").start()
threading.Event().wait()
