"""The route table: every REST route, with the operation that it performs.

Routes are matched, listed and documented in this order.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from mddbd.operations import (
    attachments,
    audit,
    backup,
    browse,
    changes,
    dictionaries,
    fulltext,
    grep,
    jobs,
    link_completion,
    links,
    proposals,
    status,
    suggestions,
    undo,
    webhooks,
)
from mddbd.operations.auth import api_keys, login, oauth, users
from mddbd.operations.collections import config as collection_config
from mddbd.operations.collections import listing as collection_listing
from mddbd.operations.collections import retention, schemas
from mddbd.operations.documents import (
    aggregates,
    batch_read,
    edit,
    history,
    items,
    listings,
    merge,
    move,
    read,
    render,
    write,
)
from mddbd.operations.fields import DocumentView
from mddbd.operations.folders import fetch_repositories
from mddbd.operations.memory import recall, sessions, summaries
from mddbd.operations.replace import replace_text
from mddbd.operations.semantic import embeddings, hybrid, indexing, search, similarity
from mddbd.operations.transfer import export, imports, upload
from mddbd.rest import backups, mddb, metrics, openapi, parsing, responses, streams
from mddbd.rest.attachments import stream_attachment
from mddbd.rest.git_webhook import read_push_webhook
from mddbd.rest.route import BINARY_SCHEMA, JSON, Route, only_if, process_route
from mddbd.rest.status import (
    ServerConfig,
    config_response,
    describe_system,
    health_response,
    list_endpoints,
    list_mcp_clients,
    report_unhealthy,
)
from storage.attachments import MEDIA_TYPES

_EVENTS = Route(
    "GET",
    "/v1/events",
    changes.follow_events,
    streams.stream_events,
    response_content={streams.EVENT_STREAM: str},
)
_HEALTH = Route(
    "GET",
    "/health",
    status.get_health,
    health_response,
    read=parsing.ignore_body,
    middleware=report_unhealthy,
)

ROUTES: tuple[Route[Any, Any], ...] = (
    # Reading and searching documents
    Route("GET", "/v1/stats", status.get_stats),
    Route("GET", "/v1/collections", collection_listing.list_collections),
    Route("POST", "/v1/get", batch_read.get_documents),
    Route(
        "POST",
        "/v1/search",
        listings.search_documents,
        responses.documents_response,
        response_content={JSON: list[DocumentView]},
    ),
    Route("GET", "/v1/browse", browse.browse_documents),
    Route("GET", "/v1/suggest", suggestions.suggest_documents),
    Route("POST", "/v1/grep", grep.grep_documents),
    Route(
        "GET",
        "/v1/grep",
        grep.grep_documents,
        summary_override="The same as POST, with the fields in the query string.",
    ),
    Route("POST", "/v1/render", render.render),
    Route("POST", "/v1/fts", fulltext.full_text_search),
    Route("GET", "/v1/autocomplete", fulltext.autocomplete),
    Route(
        "POST",
        "/v1/aggregate",
        aggregates.aggregate,
        mddb.aggregation_response,
        read=mddb.read_aggregation,
        request_content={JSON: mddb.AggregateBody},
        response_content={JSON: mddb.AggregateResponse},
    ),
    Route("GET", "/v1/items", items.list_items),
    Route("GET", "/v1/meta-keys", aggregates.get_meta_keys),
    Route("GET", "/v1/facets", aggregates.suggest_facets),
    # Writing documents, with their links and history
    Route("POST", "/v1/add", write.add_document),
    Route("PATCH", "/v1/update", write.update_document),
    Route("POST", "/v1/merge-preview", merge.preview_merge),
    Route("POST", "/v1/edit", edit.edit_document),
    Route("POST", "/v1/replace", replace_text),
    Route("POST", "/v1/move", move.move_document),
    Route("GET", "/v1/links", links.get_links),
    Route("GET", "/v1/complete-link", link_completion.complete_link),
    Route("POST", "/v1/revisions", history.list_revisions),
    Route("POST", "/v1/revisions/restore", history.restore_revision),
    Route("GET", "/v1/history", history.list_history),
    Route("GET", "/v1/changes", changes.list_changes),
    Route("POST", "/v1/undo", undo.undo_changes),
    Route("POST", "/v1/set-ttl", write.set_ttl),
    Route("POST", "/v1/delete", write.delete_document),
    Route("POST", "/v1/add-batch", write.add_batch),
    Route("POST", "/v1/delete-batch", write.delete_batch),
    Route("POST", "/v1/delete-collection", retention.delete_collection),
    # Proposals
    Route("GET", "/v1/proposals", proposals.list_proposals),
    Route("POST", "/v1/proposals/accept", proposals.accept_proposal),
    Route("POST", "/v1/proposals/reject", proposals.reject_proposal),
    Route("POST", "/v1/proposals/update", proposals.update_proposal),
    # Attachments
    Route(
        "GET",
        "/v1/attachment",
        attachments.get_attachment,
        stream_attachment,
        response_content=dict.fromkeys(MEDIA_TYPES.values(), BINARY_SCHEMA),
    ),
    Route("DELETE", "/v1/attachment", attachments.delete_attachment),
    Route("GET", "/v1/attachments", attachments.list_attachments),
    # Dictionaries and the full-text index
    Route("GET", "/v1/synonyms", dictionaries.list_synonyms),
    Route("POST", "/v1/synonyms", dictionaries.add_synonym),
    Route("DELETE", "/v1/synonyms", dictionaries.delete_synonym),
    Route("GET", "/v1/stopwords", dictionaries.list_stopwords),
    Route("POST", "/v1/stopwords", dictionaries.add_stopwords),
    Route("DELETE", "/v1/stopwords", dictionaries.delete_stopwords),
    Route("GET", "/v1/fts-languages", fulltext.fts_languages),
    Route(
        "POST",
        "/v1/fts-reindex",
        fulltext.fts_reindex,
        read=partial(parsing.read_optional_body, fulltext.FullTextReindex),
        request_content={JSON: fulltext.FullTextReindex},
    ),
    # Semantic search
    Route("POST", "/v1/vector-search", search.vector_search),
    Route("POST", "/v1/hybrid-search", hybrid.hybrid_search),
    Route("POST", "/v1/cross-search", search.cross_search),
    Route("POST", "/v1/classify", similarity.classify),
    Route("POST", "/v1/find-duplicates", similarity.find_duplicates),
    Route("POST", "/v1/vector-projection", similarity.project_vectors),
    Route("POST", "/v1/vector-reindex", embeddings.vector_reindex),
    Route("GET", "/v1/vector-stats", embeddings.vector_stats),
    Route("GET", "/v1/indexing-status", indexing.get_indexing_status),
    Route("GET", "/v1/embedding-configs", embeddings.list_embedding_configs),
    Route("POST", "/v1/embedding-configs", embeddings.create_embedding_config, status=201),
    Route("POST", "/v1/embedding-configs/set-default", embeddings.set_default_embedding_config),
    Route("GET", "/v1/embedding-configs/{id}", embeddings.get_embedding_config),
    Route("PUT", "/v1/embedding-configs/{id}", embeddings.update_embedding_config),
    Route(
        "DELETE",
        "/v1/embedding-configs/{id}",
        embeddings.delete_embedding_config,
        responses.empty_response,
        status=204,
        response_content={},
    ),
    # Document metadata and checksums
    Route("GET", "/v1/doc-meta", read.get_document_meta),
    Route("GET", "/v1/checksum", read.get_checksum),
    # Import and export
    Route("POST", "/v1/ingest", imports.ingest_documents),
    Route(
        "POST",
        "/v1/upload",
        upload.upload_files,
        responses.upload_response,
        read=parsing.read_upload,
        request_content={parsing.MULTIPART: parsing.upload_form_schema()},
        response_content={JSON: upload.UploadedFile | upload.UploadResult},
    ),
    Route("GET", "/v1/upload-formats", upload.get_upload_formats),
    Route("POST", "/v1/import-url", upload.import_url),
    Route(
        "POST",
        "/v1/export",
        export.export_documents,
        streams.stream_export,
        response_content={
            streams.EXPORT_MEDIA_TYPES["ndjson"]: DocumentView | export.AttachmentLine,
            streams.EXPORT_MEDIA_TYPES["zip"]: BINARY_SCHEMA,
        },
    ),
    # Collections: retention, configs and schemas
    Route("POST", "/v1/truncate", retention.truncate_revisions),
    Route("GET", "/v1/collection-config", collection_config.get_collection_config),
    Route("PUT", "/v1/collection-config", collection_config.set_collection_config),
    Route("DELETE", "/v1/collection-config", collection_config.delete_collection_config),
    Route("GET", "/v1/collection-configs", collection_config.list_collection_configs),
    Route("POST", "/v1/schema/set", schemas.set_schema),
    Route("POST", "/v1/schema/get", schemas.get_schema),
    Route("POST", "/v1/schema/delete", schemas.delete_schema),
    Route(
        "GET",
        "/v1/schema/list",
        schemas.list_schemas,
        read=partial(parsing.read_optional_body, collection_listing.CollectionPageRequest),
    ),
    Route("POST", "/v1/validate", schemas.validate_document),
    # Jobs
    Route("POST", "/v1/bulk-ingest-job", jobs.submit_job, status=202),
    Route("GET", "/v1/bulk-ingest-job/{id}", jobs.get_job),
    Route("DELETE", "/v1/bulk-ingest-job/{id}", jobs.cancel_job),
    Route("GET", "/v1/bulk-ingest-jobs", jobs.list_jobs),
    # Memory
    Route("POST", "/v1/memory/session", sessions.start_memory_session),
    Route("POST", "/v1/memory/message", sessions.add_memory_message),
    Route("POST", "/v1/memory/recall", recall.recall_memory),
    Route("POST", "/v1/memory/summarize", summaries.summarize_memory_session),
    Route("POST", "/v1/memory/sessions", sessions.list_memory_sessions),
    Route("POST", "/v1/memory/history", sessions.get_memory_history),
    # Events and webhooks
    _EVENTS,
    Route("POST", "/v1/webhooks", webhooks.register_webhook),
    Route(
        "GET",
        "/v1/webhooks",
        webhooks.list_webhooks,
        responses.array_responder("webhooks"),
        response_content={JSON: list[webhooks.WebhookView]},
    ),
    Route("POST", "/v1/webhooks/delete", webhooks.delete_webhook),
    # Backups
    Route(
        "POST",
        "/v1/backup",
        backup.create_backup,
        read=parsing.read_backup,
        request_content={JSON: backup.CreateBackup},
    ),
    Route(
        "GET",
        "/v1/backup",
        backup.create_backup,
        backups.strings_response,
        read=parsing.read_backup,
        summary_override="Like POST, with strings for numbers, for MDDB's clients. Cross-site "
        "requests are refused.",
        response_content={JSON: dict[str, str]},
    ),
    Route("GET", "/v1/backups", backup.list_backups),
    Route(
        "GET",
        "/v1/backups/{name}",
        backup.download_backup,
        backups.send_backup,
        response_content={backups.SQLITE: BINARY_SCHEMA},
    ),
    Route(
        "PUT",
        "/v1/backups/{name}",
        backup.begin_backup_upload,
        backups.save_backup,
        read=backups.read_name,
        request_content={backups.SQLITE: BINARY_SCHEMA},
        response_content={JSON: backup.BackupView},
    ),
    Route("DELETE", "/v1/backups/{name}", backup.delete_backup),
    Route("POST", "/v1/restore", backup.restore_backup),
    Route("GET", "/v1/backup-schedule", backup.get_backup_schedule),
    Route("PUT", "/v1/backup-schedule", backup.set_backup_schedule),
    # The audit log
    Route(
        "GET", "/v1/audit", audit.list_audit_events, mddb.audit_response, read=mddb.read_audit_query
    ),
    # Status and monitoring
    _HEALTH,
    replace(_HEALTH, path="/v1/health"),
    Route("GET", "/v1/health/causes", status.get_health_causes),
    Route(
        "GET",
        "/v1/config",
        embeddings.get_model,
        config_response,
        summary_override="Show this process's settings, and the MCP revisions that it serves.",
        response_content={JSON: ServerConfig},
    ),
    process_route("/v1/endpoints", login.require_sign_in, list_endpoints),
    process_route("/v1/system/info", login.inspect_server, describe_system),
    process_route("/v1/compliance-status", login.inspect_server, mddb.describe_compliance),
    process_route("/v1/mcp/clients", login.inspect_server, list_mcp_clients),
    Route("GET", "/v1/mcp/client-configs", status.get_client_configs),
    Route(
        "GET",
        "/metrics",
        login.inspect_server,
        metrics.metrics_response,
        read=parsing.ignore_body,
        enabled_by="metrics",
        made_public_by="metrics_public",
        summary_override="Get the Prometheus metrics of this process and of the database.",
        response_content={"text/plain": str},
    ),
    Route(
        "GET",
        "/v1/openapi.json",
        login.require_sign_in,
        openapi.openapi_response,
        summary_override="Describe the routes that this process serves, in OpenAPI 3.1.",
        response_content={JSON: {"type": "object"}},
    ),
    # Authentication: users, their API keys, groups and grants
    *only_if(
        "auth_enabled",
        Route(
            "POST",
            "/v1/auth/login",
            login.login,
            responses.login_response,
            read=parsing.read_login,
            response_content={JSON: responses.LoginResult},
        ),
        Route("POST", "/v1/auth/logout", login.logout, read=parsing.read_logout),
        Route("GET", "/v1/auth/me", login.get_me),
        Route("POST", "/v1/auth/password", login.change_password),
        Route("POST", "/v1/auth/api-key", api_keys.create_api_key),
        Route("GET", "/v1/auth/api-keys", api_keys.list_api_keys),
        Route("DELETE", "/v1/auth/api-keys/{keyHash}", api_keys.delete_api_key),
        Route("GET", "/v1/auth/clients", oauth.list_connected_clients),
        Route("DELETE", "/v1/auth/clients/{id}", oauth.revoke_connected_client),
        Route("POST", "/v1/auth/register", users.register),
        Route("GET", "/v1/auth/users", users.list_users),
        Route("DELETE", "/v1/auth/users/{username}", users.delete_user),
        Route("POST", "/v1/auth/permissions", users.grant_to_user),
        Route(
            "GET",
            "/v1/auth/permissions",
            users.list_user_grants,
            responses.array_responder("permissions"),
            response_content={JSON: list[users.GrantView]},
        ),
        Route("POST", "/v1/auth/groups", users.create_group, status=201),
        Route("GET", "/v1/auth/groups", users.list_groups),
        Route("GET", "/v1/auth/groups/{name}", users.get_group),
        Route("PUT", "/v1/auth/groups/{name}", users.update_group),
        Route("DELETE", "/v1/auth/groups/{name}", users.delete_group),
        Route("POST", "/v1/auth/group-permissions", users.grant_to_group),
        Route("GET", "/v1/auth/group-permissions", users.list_group_grants),
        Route("GET", "/v1/auth/grants", users.list_grants),
    ),
    *only_if(
        "git_webhook_secret",
        Route("POST", "/v1/git/webhook", fetch_repositories, status=202, read=read_push_webhook),
    ),
    # MCP API keys
    Route("POST", "/v1/mcp/keys", api_keys.create_key),
    Route("GET", "/v1/mcp/keys", api_keys.list_mcp_keys),
    Route("DELETE", "/v1/mcp/keys", api_keys.delete_key),
    Route("POST", "/v1/mcp/keys/disable", api_keys.disable_key),
)

MCP_PORT_EVENTS_ROUTE = replace(_EVENTS, path="/events", read=parsing.read_events_query)
"""The event stream, which is the one REST route that the MCP port serves too."""
