"""Everything that an application offers, and the news that some of it has changed.

The `x-mcp-header` marks in a tool's schema, which ask clients to mirror an argument.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from mcp_endpoint.api.entries import Entry, Prompt, Resource, ResourceTemplate, Tool
from mcp_endpoint.api.pubsub import Topics

_ANNOTATION = "x-mcp-header"
_MIRRORABLE_TYPES = ("string", "integer", "boolean")
_KEYWORDS_HOLDING_DATA = ("const", "default", "enum", "examples")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class MirroredArgument:
    """A tool argument that clients repeat in a header. `path` leads to it through objects."""

    header: str
    path: tuple[str, ...]


def mirrored_arguments(tool: str, input_schema: Mapping[str, Any]) -> Sequence[MirroredArgument]:
    """The arguments that a tool marks with `x-mcp-header`. A bad mark is a `ValueError`."""
    found: dict[str, MirroredArgument] = {}
    for path, schema in _marked_schemas(input_schema, ()):
        suffix = schema[_ANNOTATION]
        subject = f"{_ANNOTATION} {suffix!r} of the tool {tool!r}"
        if not path:
            raise ValueError(f"{subject} must be on a property reached through properties alone")
        if not isinstance(suffix, str) or not _TOKEN.fullmatch(suffix):
            raise ValueError(f"{subject} cannot be part of a header's name")
        if schema.get("type") not in _MIRRORABLE_TYPES:
            raise ValueError(f"{subject} must be on a string, an integer or a boolean")
        if suffix.lower() in found:
            raise ValueError(f"{subject} is used twice")
        found[suffix.lower()] = MirroredArgument(f"Mcp-Param-{suffix}", path)
    return tuple(found.values())


def _marked_schemas(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, Mapping[str, Any]]]:
    """Each marked schema with its path, which is `None` off the chain of `properties`."""
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from _marked_schemas(member, None)
    elif isinstance(schema, Mapping):
        if _ANNOTATION in schema:
            yield path, schema
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, Mapping):
                for name, member in value.items():
                    yield from _marked_schemas(member, None if path is None else (*path, name))
            elif keyword not in _KEYWORDS_HOLDING_DATA:
                yield from _marked_schemas(value, None)


ListName = Literal["tools", "prompts", "resources"]
"""The lists whose changes MCP announces. Templates count as resources."""

EntryT = TypeVar("EntryT", bound=Entry)


class Registry(Mapping[str, EntryT], Generic[EntryT]):
    """Entries of one kind by name, in the order they were added."""

    def __init__(self, kind: str, list_name: ListName) -> None:
        self.kind = kind
        self.list_name = list_name
        self.version = 0
        """Rises with each change."""
        self._entries: dict[str, tuple[int, EntryT]] = {}

    def __getitem__(self, name: str) -> EntryT:
        return self._entries[name][1]

    def find(self, name: str) -> EntryT | None:
        found = self._entries.get(name)
        return found[1] if found else None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def added_after(self, version: int) -> Iterator[tuple[int, EntryT]]:
        """Each entry that came later, with the version that it made."""
        return (each for each in self._entries.values() if each[0] > version)

    def put(self, name: str, entry: EntryT) -> None:
        if name in self._entries:
            raise ValueError(f"the {self.kind} {name!r} is defined twice")
        self.version += 1
        self._entries[name] = (self.version, entry)

    def take(self, name: str) -> EntryT:
        if name not in self._entries:
            raise ValueError(f"the {self.kind} {name!r} is not in the catalogue")
        self.version += 1
        return self._entries.pop(name)[1]


class Audience(Protocol):
    """What each principal is shown. A handler must still check who calls it."""

    def lists(self, entry: Entry, principal: object) -> bool: ...

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        """The topic is a resource's, or the name of a list."""
        ...


class Catalogue:
    """Everything on offer, listed in the order given. Use it from the event loop's thread.

    `explain_unknown_tool` gets the name of a tool that was called and is not listed. It returns
    the whole message of the error (-32602), or `None` for the usual one.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Tool] = (),
        resources: Iterable[Resource] = (),
        templates: Iterable[ResourceTemplate] = (),
        prompts: Iterable[Prompt] = (),
        explain_unknown_tool: Callable[[str], str | None] = lambda name: None,
        audience: Audience | None = None,
    ) -> None:
        self.audience = audience
        self.tools = Registry[Tool]("tool", "tools")
        self.resources = Registry[Resource]("resource", "resources")
        self.templates = Registry[ResourceTemplate]("template", "resources")
        self.prompts = Registry[Prompt]("prompt", "prompts")
        self.explain_unknown_tool = explain_unknown_tool
        self.mirrored_arguments: dict[str, Sequence[MirroredArgument]] = {}
        self.changing_lists: set[ListName] = set()
        self.list_topics = Topics()
        self.resource_topics = Topics()
        # Neither is ever unset: a capability that a client was told of has to last.
        self.has_tasks = False
        self.has_topics = False
        self._resources_by_uri: dict[str, Resource] = {}
        entries: list[Entry] = [*tools, *resources, *templates, *prompts]
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        """A name or URI used twice, or a misused `x-mcp-header`, is a `ValueError`."""
        match entry:
            case Tool():
                mirrored = mirrored_arguments(entry.name, entry.input_schema)
                self.tools.put(entry.name, entry)
                self.mirrored_arguments[entry.name] = mirrored
                self.has_tasks |= entry.task_support is not None
            case Resource():
                self._add_resource(entry)
                self.has_topics |= entry.topic is not None
            case ResourceTemplate():
                self.templates.put(entry.uri_template, entry)
                self.has_topics |= entry.topic_of is not None
            case Prompt():
                self.prompts.put(entry.name, entry)
        self.list_topics.publish(_list_of(entry))

    def remove(self, entry: Entry) -> None:
        """Remove the entry of this name or URI, or raise `ValueError`. Its calls run on."""
        match entry:
            case Tool():
                self.tools.take(entry.name)
                del self.mirrored_arguments[entry.name]
            case Resource():
                for uri in _uris_of(self.resources.take(entry.uri)):
                    del self._resources_by_uri[uri]
            case ResourceTemplate():
                self.templates.take(entry.uri_template)
            case Prompt():
                self.prompts.take(entry.name)
        self.list_topics.publish(_list_of(entry))

    def may_change(self, *lists: ListName) -> None:
        """Declare, before serving, that these lists can change, so that clients hear of it."""
        for name in lists:
            if name not in get_args(ListName):
                raise ValueError(f"{name!r} is not one of {', '.join(get_args(ListName))}")
            self.changing_lists.add(name)

    def publish(self, topic: Hashable) -> None:
        """Tell the subscribers of every URI with this topic that it has changed.

        It only leaves a mark for each, and marks that are not yet sent count as one.
        """
        self.resource_topics.publish(topic)

    def publish_all(self) -> None:
        """Tell the subscribers of every resource that it may have changed."""
        self.resource_topics.publish_all()

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        return self.audience is None or self.audience.may_follow(topic, principal)

    def source_of(self, uri: str) -> Resource | ResourceTemplate | None:
        """What answers a read of this URI."""
        if resource := self._resources_by_uri.get(uri):
            return resource
        return next((each for each in self.templates.values() if each.matches(uri)), None)

    def _add_resource(self, resource: Resource) -> None:
        uris = _uris_of(resource)
        for uri in uris:
            if uri in self._resources_by_uri or uris.count(uri) > 1:
                raise ValueError(f"the resource {uri!r} is defined twice")
        self.resources.put(resource.uri, resource)
        self._resources_by_uri |= dict.fromkeys(uris, resource)


def _uris_of(resource: Resource) -> Sequence[str]:
    return (resource.uri, *resource.aliases)


def _list_of(entry: Entry) -> ListName:
    match entry:
        case Tool():
            return "tools"
        case Prompt():
            return "prompts"
        case Resource() | ResourceTemplate():
            return "resources"
        case _:
            raise TypeError(f"a catalogue cannot hold {entry!r}")
