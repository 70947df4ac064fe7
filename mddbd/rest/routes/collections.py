"""The routes that fill, export, describe and govern a collection."""

from functools import partial
from typing import Any

from aiohttp import web

from mddbd.operations.arguments import CAMEL_CASE
from mddbd.operations.collections import configs, truncating, validation
from mddbd.operations.documents import describing
from mddbd.operations.schemas import Schema, input_schema
from mddbd.operations.transfer import downloading, exports, ingesting, uploading
from mddbd.operations.views import DocumentView
from mddbd.rest.answers import export_stream
from mddbd.rest.requests import json_body, multipart
from mddbd.rest.route import JSON, Call, Route, as_object

_BYTES = {"type": "string", "format": "binary"}


async def _as_one_or_many(
    result: uploading.Uploads, call: Call[uploading.UploadFiles]
) -> web.Response:
    is_one = len(call.request.files) == 1
    return await as_object(result.results[0] if is_one and result.results else result, call)


def _upload_form() -> Schema:
    form = input_schema(uploading.UploadFiles)
    form["properties"]["files"]["items"] = _BYTES
    fields = {CAMEL_CASE.spell(name): each for name, each in form["properties"].items()}
    return form | {"properties": fields}


COLLECTION_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/v1/doc-meta", describing.get_document_meta),
    Route("GET", "/v1/checksum", describing.get_checksum),
    Route("POST", "/v1/ingest", ingesting.ingest_documents),
    Route(
        "POST",
        "/v1/upload",
        uploading.upload_files,
        _as_one_or_many,
        read=multipart.read_upload,
        takes={multipart.MEDIA_TYPE: _upload_form()},
        gives={JSON: uploading.Uploaded | uploading.Uploads},
    ),
    Route("POST", "/v1/import-url", downloading.import_url),
    Route(
        "POST",
        "/v1/export",
        exports.export_documents,
        export_stream.stream_export,
        gives={
            export_stream.MEDIA_TYPES["ndjson"]: DocumentView,
            export_stream.MEDIA_TYPES["zip"]: _BYTES,
        },
    ),
    Route("POST", "/v1/truncate", truncating.truncate_revisions),
    Route("GET", "/v1/collection-config", configs.get_collection_config),
    Route("PUT", "/v1/collection-config", configs.set_collection_config),
    Route("DELETE", "/v1/collection-config", configs.delete_collection_config),
    Route("GET", "/v1/collection-configs", configs.list_collection_configs),
    Route("POST", "/v1/schema/set", validation.set_schema),
    Route("POST", "/v1/schema/get", validation.get_schema),
    Route("POST", "/v1/schema/delete", validation.delete_schema),
    Route(
        "GET",
        "/v1/schema/list",
        validation.list_schemas,
        read=partial(json_body.read_optional, configs.ListSetups),
    ),
    Route("POST", "/v1/validate", validation.validate_document),
)
