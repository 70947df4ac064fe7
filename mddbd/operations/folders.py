"""Operations for watched folders and git remotes. Only the webhook's is open to a client."""

import os
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ConfigDict, Field

from config.git_urls import GitUrl, is_ref_name
from config.settings import Settings
from mddbd.operations.base import (
    Access,
    Caller,
    Database,
    EmptyRequest,
    OperationContext,
    Request,
    Result,
    operation,
)
from storage.errors import Invalid
from storage.git.remotes import Credential, Remote

if TYPE_CHECKING:
    from storage.store import Store

_STARTUP_CALLER = Caller("start-up", "wr")
"""Read-only mode restricts a process's clients, not the folder that it is told to watch."""


class BindFolders(Request):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    paths: dict[bytes, bytes | None]
    """The folder of each collection, as bytes, since command-line arguments need not be UTF-8."""
    lang: str | None
    git_urls: dict[str, str] = Field({}, repr=False)
    """The repository of each collection. A URL may hold a credential."""
    push_branch: str | None = None


class PushResult(Result):
    unpushed: list[str]
    """The collections that still have changes to push."""


class FetchResult(Result):
    repositories: int
    """How many repositories will be fetched."""


@operation(Access.ADMIN)
async def bind_folders(request: BindFolders, context: OperationContext) -> Result:
    """Start following a folder or a repository for each collection, or stop for a path of None."""
    paths: dict[str, Path | Remote | None] = {
        os.fsdecode(name): Path(os.fsdecode(path)) if path else None
        for name, path in request.paths.items()
    }
    urls = {name: GitUrl.parse(url) for name, url in request.git_urls.items()}
    for name, url in urls.items():
        paths[name] = Remote(url.url, url.ref, url.subfolder, _push_branch(request, name, url))
    has_new_credentials = _remember_credentials(context.store, urls.values())
    await context.store.folders.bind(paths, request.lang)
    if has_new_credentials:
        await context.store.folders.request_fetch()
    return Result()


@operation(Access.ADMIN, writes=False)
async def wait_for_folders(request: EmptyRequest, context: OperationContext) -> Result:
    """Wait for the first scan of every folder to end."""
    await context.store.folders.wait_until_scanned()
    return Result()


@operation(Access.ADMIN, writes=False)
async def wait_for_pushes(request: EmptyRequest, context: OperationContext) -> PushResult:
    """Wait briefly for the changes to git repositories to be pushed."""
    return PushResult(unpushed=await context.store.folders.wait_until_pushed())


@operation(Access.ANYONE, writes=False)
async def fetch_repositories(request: EmptyRequest, context: OperationContext) -> FetchResult:
    """Fetch every git repository now. It needs the signature of a push webhook."""
    return FetchResult(repositories=await context.store.folders.request_fetch())


async def bind_configured_folders(database: Database, settings: Settings) -> None:
    """Follow the folders and repositories of the settings. Returns before their first scan ends."""
    if settings.watch or settings.git:
        paths: dict[bytes, bytes | None] = dict.fromkeys(map(os.fsencode, settings.git))
        for name, path in settings.watch.items():
            paths[os.fsencode(name)] = os.fsencode(path) if path else None
        request = BindFolders(
            paths=paths,
            lang=settings.watch_lang,
            git_urls={name: url.get_secret_value() for name, url in settings.git.items() if url},
            push_branch=settings.git_push_branch,
        )
        await database.call(bind_folders, request, _STARTUP_CALLER)


def following_folders(store: "Store", settings: Settings) -> AbstractAsyncContextManager[None]:
    """Run the stored bindings in a new owner, with the credentials of its own settings."""
    urls = (GitUrl.parse(url.get_secret_value()) for url in settings.git.values() if url)
    _remember_credentials(store, urls)
    return store.folders.watching(store.run_as_leader if store.cluster else None)


def _remember_credentials(store: "Store", urls: Iterable[GitUrl]) -> bool:
    """Give the store the credentials in some URLs, and return whether any is new to it."""
    given = {url.url: Credential(*url.credential) for url in urls if url.credential}
    is_new = not given.items() <= store.folders.credentials.items()
    store.folders.credentials.update(given)
    return is_new


def _push_branch(request: BindFolders, collection: str, url: GitUrl) -> str:
    branch = (request.push_branch or "").replace("{name}", collection)
    if branch and not is_ref_name(branch):
        raise Invalid(f"--git-push-branch gives {branch!r}, which is not a valid branch name")
    return "" if branch == url.ref else branch
