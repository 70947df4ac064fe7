"""A request that succeeds, for every operation, against a database with the sample data.

Tests that must cover every operation, route or tool are generated from here. A new one fails them
until it has its values.
"""

import hashlib
import shutil
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from config.settings import variable_name
from mddbd.operations.arguments import public_fields
from mddbd.operations.base import Caller
from mddbd.operations.jobs import Job
from mddbd.operations.registry import OPERATIONS
from mddbd.rest import backups, parsing
from storage.tasks import Task
from tests.support import website
from tests.support.accounts import PASSWORD
from tests.support.embedding_provider import shared_settings
from tests.support.wire import PROJECT_ROOT

PROVIDER = shared_settings()
PROVIDER_VARIABLES = {variable_name(name): value for name, value in PROVIDER.items()}
_MODEL = {"provider": "ollama", "api_url": PROVIDER["embedding_api_url"]}
REACHABLE = {"outbound_allowlist": website.HOST}
"""The settings under which the samples' page may be fetched."""
CALLER = Caller("python", "wr")
PROPOSER = Caller("mcp", "propose", client="sample agent")
WEBHOOK_SECRET = "webhook secret"
COLLECTION = "hives"
JOB = "bulk_1_000000"

STORED_ONLY = "zyzzyva"
"""A word that is all over the sample data and in no request, so that a leak shows."""

TEXT = f"""---
tags: [{STORED_ONLY}]
---
# Bees of {STORED_ONLY}

A swarm of {STORED_ONLY} leaves with the [old queen]({STORED_ONLY}.md).
"""

ATTACHMENT = "hive.png"
IMAGE = f"A picture of {STORED_ONLY}".encode()

# A default for each field that some operation requires.
VALUES = {
    "collection": COLLECTION,
    "content": "IyBVcGxvYWRlZA==",
    "documents": [{"key": "bees.md"}],
    "edits": [{"action": "append", "text": "More."}],
    "filename": "Bees.md",
    "files": [{"filename": "Bees.md", "content": b"# Uploaded"}],
    "from": "earlier.db",
    "group": "keepers",
    "group_name": "keepers",
    "key": "bees.md",
    "labels": ["insects", "tax"],
    "name": "keepers",
    "new_key": "moved/bees.md",
    "password": PASSWORD,
    "pattern": "swarm",
    "query": "swarm",
    "role": "user",
    "schema": '{"required": ["tags"]}',
    "session_id": "talk",
    "synonyms": ["colony"],
    "target_collections": [COLLECTION],
    "term": "swarm",
    "texts": {"bees.md": "# Imported"},
    "user_id": "ann",
    "username": "spare",
    "words": ["old"],
}

# The values that an operation needs in addition to the defaults, or in their place.
VALUES_BY_OPERATION = {
    "accept_proposal": {"id": "unknown"},
    "add_batch": {"documents": [{"key": "bees.md", "content_md": "# New"}, {"key": ""}]},
    "add_document": {"content_md": "# New"},
    "aggregate": {"facets": [{"field": "tags"}]},
    "amend_mcp_session": {"kind": "log level", "value": "info", "limits": (1, 1)},
    "autocomplete": {"q": "zy"},
    "await_events": {"identity": "", "after": 0},
    "begin_backup_upload": {"name": "uploaded.db"},
    "bind_folders": {"paths": {}, "lang": None},
    "cancel_job": {"id": JOB},
    "change_grant": {"is_group": True, "changes": {"read": True}},
    "change_password": {"current_password": PASSWORD, "password": "battery staple"},
    "check_mcp_sessions": {"ids": ["talk"]},
    "classify": {"key": "bees.md"},
    "create_embedding_config": _MODEL,
    "create_group": {"name": "newcomers"},
    "cross_search": {"query": "swarm"},
    "delete_attachment": {"key": "spare.png"},
    "delete_backup": {"name": "spare.db"},
    "delete_embedding_config": {"id": "spare"},
    "delete_webhook": {"id": "0" * 16},
    "download_backup": {"name": VALUES["from"]},
    "find_linked_files": {"keys": [ATTACHMENT]},
    "follow_events": {"after": 0, "follow": False},
    "full_text_search": {"highlight": True, "facet_by": ["tags"]},
    "get_attachment": {"key": ATTACHMENT},
    "get_client_configs": {"url": "http://localhost:9000/mcp"},
    "get_documents": {"keys": ["bees.md", "bees#Nothing"], "expand_embeds": True},
    "get_embedding_config": {"id": "spare"},
    "get_job": {"id": JOB},
    "grant_to_group": {"write": True},
    "grant_to_user": {"write": True},
    "import_attachments": {"contents": {"new.png": b"new"}},
    "import_documents": {"documents": [{"key": "bees.md", "content_md": "", "added_at": 5}]},
    "import_url": {"url": website.serve_page()},
    "ingest_documents": {"documents": [{"url": "https://example.org/bees.html"}, {}]},
    "list_changes": {"diff": True, "authors": True},
    "list_items": {"kind": "tags"},
    "list_revisions": {"diff": True},
    "load_mcp_session": {"after": 0},
    "open_mcp_session": {"owner": "local", "negotiated": "{}", "expires_at": 4e9, "limit": 9},
    "read_attachment_part": {
        "key": ATTACHMENT,
        "version": hashlib.sha256(IMAGE).hexdigest()[:32],
        "place": 0,
    },
    "record_event": {"event": ("auth.missing",)},
    "register": {"username": "newcomer"},
    # An event that never occurs, so that nothing is ever sent or looked up.
    "register_webhook": {"url": "http://receiver.invalid/", "events": ["ops.panic_recovered"]},
    "preview_merge": {"content_md": "# New", "base_content_md": ""},
    "reject_proposal": {"id": "unknown"},
    "renew_mcp_sessions": {"ids": ["talk"], "expires_at": 4e9},
    "reply_to_task_command": {"command_id": "id", "reply": ""},
    "replace_text": {"find": "swarm", "text": "colony"},
    "restore_revision": {"revision": 1},
    "revoke_connected_client": {"id": "spare-client"},
    "save_task": {"task": ("id", "owner", 4e9, False, "{}")},
    "set_collection_config": {"description": "Of bees."},
    "set_default_embedding_config": {"id": "spare"},
    "set_ttl": {"ttl": 1000},
    "sign_in_identity": {"issuer": "i", "subject": "s", "reserved_name": "admin", "groups": []},
    "suggest_documents": {"q": "bees"},
    "truncate_revisions": {"keep_revs": 0},
    "undo_changes": {"since": "1h"},
    "update_document": {"meta": {"tags": ["new"]}},
    "update_embedding_config": {"id": "spare", **_MODEL},
    "update_group": {"description": "They keep bees."},
    "vector_search": {"query": "swarm"},
}


async def call(database, name, caller=CALLER, /, **fields):
    operation = OPERATIONS[name]
    return await database.call(operation, operation.request_type.model_validate(fields), caller)


async def fill(database, collection=COLLECTION):
    """Store the sample data, and return the revision of bees.md: 1 in an empty database."""
    here = {"collection": collection}
    first = await call(database, "add_document", **here, key="bees.md", content_md=TEXT)
    links = f"[[bees]] ![[{ATTACHMENT}]]"
    await call(database, "add_document", **here, key=f"{STORED_ONLY}.md", content_md=links)
    files = dict.fromkeys([ATTACHMENT, "spare.png", f"{STORED_ONLY}.png"], IMAGE)
    await call(database, "import_attachments", **here, contents=files)
    await call(database, "add_document", **here, key=f"gone/{STORED_ONLY}.md", content_md=TEXT)
    await call(database, "delete_document", **here, key=f"gone/{STORED_ONLY}.md")
    await call(database, "add_synonym", **here, term="swarm", synonyms=[STORED_ONLY])
    await call(database, "add_stopwords", **here, words=["old", f"{STORED_ONLY}s"])
    await call(database, "set_collection_config", **here, description=STORED_ONLY)
    await call(database, "set_schema", **here, schema={"properties": {STORED_ONLY: {}}})
    return first.revision


async def create_sample_session(database):
    """Create the memory session that the samples name, with one message."""
    session_id, meta = VALUES["session_id"], {"userId": "ann", "title": STORED_ONLY}
    await call(database, "add_document", collection="memory_sessions", key=session_id, meta=meta)
    await call(database, "add_memory_message", session_id=session_id, role="user", content=TEXT)


async def create_sample_job(database):
    """Create the job that the samples name, as cancelled: only then can it be cancelled again."""
    job = Job(id=JOB, collection=COLLECTION, total=2, errors=[STORED_ONLY], submitted_at=1)
    task = Task(JOB, "job:another", 4e9, False, "", COLLECTION)
    await call(database, "save_task", task=job.finish("", "cancelled").to_task(task))


async def create_sample_proposal(database, collection=COLLECTION):
    """Create an open proposal, and return the values of the operations that name it."""
    added = {"collection": collection, "key": f"proposed/{STORED_ONLY}.md", "content_md": TEXT}
    proposed = await call(database, "add_document", PROPOSER, **added)
    await call(database, "update_proposal", PROPOSER, note=STORED_ONLY)
    return {name: {"id": proposed.proposal} for name in ("accept_proposal", "reject_proposal")}


def create_sample_backup(closed_database, folder):
    """Create the backup that the samples name, for the databases in `folder`."""
    (folder / "backups").mkdir(exist_ok=True)
    for name in (VALUES["from"], "spare.db"):
        shutil.copy(closed_database, folder / "backups" / name)


def sample(operation, overrides=None):
    """Return the fields of an operation's sample request, by their names in Python."""
    fields = operation.request_type.model_fields
    own = (VALUES_BY_OPERATION | (overrides or {})).get(operation.name, {})
    needed = [name for name, field in fields.items() if field.is_required() or name == "collection"]
    return {name: VALUES[name] for name in needed if name not in own} | own


async def send(client, route, fields, **options):
    """Send `fields` in the path, query string or body, as `route` expects them."""
    offered = public_fields(route.operation.request_type)
    rest = _in_camel_case({name: value for name, value in fields.items() if name in offered})
    path = route.path
    for name in [name for name in rest if f"{{{name}}}" in path]:
        path = path.replace(f"{{{name}}}", quote(rest.pop(name), safe=""))
    url = client.rest_url + path
    if parsing.MULTIPART in (route.request_content or ()):
        files = {file["filename"]: file["content"] for file in rest.pop("files")}
        body, headers = form(files, **rest)
        headers |= options.pop("headers", None) or {}
        return await client.send(route.method, url, body, headers=headers, **options)
    if backups.SQLITE in (route.request_content or ()):
        backup = (PROJECT_ROOT / "tests" / "formats" / "format-1.db").read_bytes()
        return await client.send(route.method, url, backup, **options)
    if route.enabled_by == "git_webhook_secret":
        options["headers"] = {"X-Gitlab-Token": WEBHOOK_SECRET} | (options.get("headers") or {})
    if route.method == "GET":
        return await client.send("GET", url, params={k: str(v) for k, v in rest.items()}, **options)
    return await client.send(route.method, url, rest, **options)


def form(files, **fields):
    """Return a multipart body with the files and fields, and its headers."""
    parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
    parts += [(f'name="file"; filename="{name}"', data) for name, data in files.items()]
    body = b"".join(
        b"--cut\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (names.encode(), data)
        for names, data in parts
    )
    return body + b"--cut--\r\n", {"Content-Type": f"{parsing.MULTIPART}; boundary=cut"}


def _in_camel_case(fields):
    def item(element):
        return _in_camel_case(element) if isinstance(element, dict) else element

    return {
        to_camel(name): list(map(item, value)) if isinstance(value, list) else value
        for name, value in fields.items()
    }
