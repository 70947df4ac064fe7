"""The steps of a command around its operations, which the owner also runs for a thin client."""

from collections.abc import Mapping

from config.settings import Settings
from mddbd.operations.arguments import Dialect, validate
from mddbd.operations.base import Caller, Database, EmptyRequest, RequestT, Result
from mddbd.operations.folders import bind_configured_folders, wait_for_folders
from storage.errors import Invalid

_FLAG_DIALECT = Dialect(spell=lambda name: name.replace("_", "-"))


def parse_arguments(request_type: type[RequestT], arguments: Mapping[str, object]) -> RequestT:
    """Validate a command's arguments as an operation's request. Raises `Invalid`."""
    if not all(map(_is_unicode, arguments.values())):
        raise Invalid("an argument is not valid UTF-8")
    present = {name: value for name, value in arguments.items() if value is not None}
    return validate(request_type, present, _FLAG_DIALECT)


async def begin_command(database: Database, settings: Settings, *, is_guest: bool) -> Caller:
    """Bind the folders of a command's settings, and return the command's caller.

    If this starts a scan of watched folders, it waits for the scan, since a command has no later
    chance to see the files.
    """
    caller = Caller("cli", settings.mode, write_back=settings.write_back, client="mddbd-cli")
    await bind_configured_folders(database, settings)
    if settings.watch or settings.git or not is_guest:
        await database.call(wait_for_folders, EmptyRequest(), caller)
    return caller


def result_json(result: Result) -> bytes:
    """Return a result as commands print it, with the field names that REST uses."""
    return result.model_dump_json(by_alias=True, exclude_none=True).encode()


def _is_unicode(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_unicode, value))
    return not (isinstance(value, str) and any("\ud800" <= char <= "\udfff" for char in value))
