"""Making a job of a batch."""

import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from mddbd.operations.arguments import Dialect, given_fields, validate
from mddbd.operations.documents import batches
from mddbd.operations.documents.batches import NewItem
from mddbd.operations.fields import Collection, Mark
from mddbd.operations.jobs.state import Job, Terms
from mddbd.operations.operation import Access, Caller, Request, Scope, operation
from mddbd.outbound.sending import check_url
from mddbd.outbound.urls import without_secret
from storage.access.accounts import Credential
from storage.concurrency.offload import map_in_turns
from storage.errors import Invalid
from storage.ongoing.tasks import NEVER, Task

_EITHER_CASE = Dialect(spell=to_camel, fold=lambda name: name.replace("_", "").lower())

STEP_DOCUMENTS = 500
STEP_BYTES = 2 * 1024 * 1024
"""Other writers wait for a step, and so does a cancel."""


def _in_either_case(document: object) -> object:
    """MDDB's tool spells these fields as REST does, and its other tools do not."""
    if not isinstance(document, dict):
        return document
    try:
        given = given_fields(NewItem, document, _EITHER_CASE, max_items=0)
        return validate(NewItem, given, _EITHER_CASE)
    except Invalid as invalid:
        raise PydanticCustomError("document", "is refused: {why}", {"why": str(invalid)}) from None


class SubmitJob(Request):
    collection: Collection
    documents: list[Annotated[NewItem, BeforeValidator(_in_either_case)]] = Field(
        fail_fast=True, description="The documents to add or replace."
    )
    callback_url: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="The job is posted to this URL when it ends."
    )


@operation(Access.WRITE_ONLY, repeatable=False)
async def submit_job(request: SubmitJob, scope: Scope) -> Job:
    """Add or replace many documents in the background."""
    store, collection, url = scope.store, request.collection, request.callback_url
    batches.check_batch(collection, len(request.documents), scope)
    if not request.documents:
        raise Invalid("missing documents: list those to add")
    if url:
        check_url(url, scope.settings)
    for folder in store.folders:
        if folder.collection == collection:
            folder.check_open_to(scope.caller.author)
    job = Job(
        id=f"bulk_{time.time_ns()}_{secrets.token_hex(3)}",
        collection=collection,
        total=len(request.documents),
        warnings=batches.batch_warnings(request.documents) or None,
        callback_url=url and without_secret(url),
        submitted_at=int(store.options.clock()),
    )
    terms = Terms(
        caller=replace(scope.caller, receipt=None),  # That is for the submission.
        credential=await _stored_credential(scope),
        callback_url=url,
    )
    task = job.stored_in(Task(job.id, owner_of(scope.caller), NEVER, False, "", collection))
    steps = list(_in_steps(await map_in_turns(_json_of, request.documents)))
    await store.jobs.add(task, terms.model_dump_json(), steps, most=scope.settings.mcp_max_tasks)
    return job


def owner_of(caller: Caller) -> str:
    """Unlike a task's, it outlasts a change of rights: a job that one stops must say so."""
    return f"job:{caller.principal.account if caller.principal else 'local'}"


async def _stored_credential(scope: Scope) -> Credential | None:
    """None on an open port, and for a key that the settings give."""
    if (principal := scope.caller.principal) is None:
        return None
    if principal.is_user:
        return Credential(user_name=principal.name, stamp=principal.account)
    key = Credential(key_hash=principal.account)
    return key if await scope.store.accounts.admit(key) else None


def _json_of(document: NewItem) -> bytes:
    return document.model_dump_json(exclude_unset=True).encode()


def _in_steps(documents: Iterable[bytes]) -> Iterator[bytes]:
    step: list[bytes] = []
    size = 0
    for document in documents:
        if len(step) >= STEP_DOCUMENTS or size >= STEP_BYTES:
            yield b"[%b]" % b",".join(step)
            step, size = [], 0
        step.append(document)
        size += len(document)
    yield b"[%b]" % b",".join(step)
