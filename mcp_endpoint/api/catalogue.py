"""The catalogue: a server's tools, resources and prompts, and notifications of their changes.

Adding a tool also validates the `x-mcp-header` annotations in its input schema, which ask clients
to mirror an argument in an HTTP header.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from mcp_endpoint.api.entries import CatalogueEntry, Prompt, Resource, ResourceTemplate, Tool
from mcp_endpoint.api.pubsub import SubscriptionIndex

_HEADER_ANNOTATION = "x-mcp-header"
_MIRRORABLE_TYPES = ("string", "integer", "boolean")
_KEYWORDS_HOLDING_DATA = ("const", "default", "enum", "examples")
_HEADER_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


ListName = Literal["tools", "prompts", "resources"]
"""The lists that have `list_changed` notifications. Templates count as resources."""

EntryT = TypeVar("EntryT", bound=CatalogueEntry)


@dataclass(frozen=True, slots=True)
class MirroredArgument:
    """A tool argument that clients copy into an HTTP header. `path` is its property path."""

    header: str
    path: tuple[str, ...]


class Registry(Mapping[str, EntryT], Generic[EntryT]):
    """The catalogue entries of one kind by name, in insertion order."""

    def __init__(self, kind: str, list_name: ListName) -> None:
        self.kind = kind
        self.list_name = list_name
        self.version = 0
        """A counter that increases with each change. List cursors are values of it."""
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
        """Yield the entries added after a version, each with the version at which it was added."""
        return ((added, entry) for added, entry in self._entries.values() if added > version)

    def add(self, name: str, entry: EntryT) -> None:
        if name in self._entries:
            raise ValueError(f"the {self.kind} {name!r} is defined twice")
        self.version += 1
        self._entries[name] = (self.version, entry)

    def remove(self, name: str) -> EntryT:
        if name not in self._entries:
            raise ValueError(f"the {self.kind} {name!r} is not in the catalogue")
        self.version += 1
        return self._entries.pop(name)[1]


class Audience(Protocol):
    """A filter on what each principal can list and subscribe to.

    It does not authorize calls: a handler must still check its caller.
    """

    def lists(self, entry: CatalogueEntry, principal: object) -> bool:
        """Return whether the entry appears in the principal's lists."""
        ...

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        """Return whether the principal may subscribe to a resource's topic or a list's name."""
        ...


class Catalogue:
    """The tools, resources, resource templates and prompts of a server, in the order added.

    A catalogue is not thread-safe: use it only from the event loop's thread.

    `explain_unknown_tool` gets the name of a tool that was called and is not listed. It returns
    the whole error message (code -32602), or `None` for the default message.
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
        self.list_topics = SubscriptionIndex()
        self.resource_topics = SubscriptionIndex()
        # These flags are never cleared, because an advertised capability must remain valid.
        self.has_tasks = False
        self.has_topics = False
        self._resources_by_uri: dict[str, Resource] = {}
        entries: list[CatalogueEntry] = [*tools, *resources, *templates, *prompts]
        for entry in entries:
            self.add(entry)

    def add(self, entry: CatalogueEntry) -> None:
        """Add an entry. Raises `ValueError` for a duplicate name or URI, or bad `x-mcp-header`."""
        match entry:
            case Tool():
                mirrored = find_mirrored_arguments(entry.name, entry.input_schema)
                self.tools.add(entry.name, entry)
                self.mirrored_arguments[entry.name] = mirrored
                self.has_tasks |= entry.task_support is not None
            case Resource():
                self._add_resource(entry)
                self.has_topics |= entry.topic is not None
            case ResourceTemplate():
                self.templates.add(entry.uri_template, entry)
                self.has_topics |= entry.topic_of is not None
            case Prompt():
                self.prompts.add(entry.name, entry)
        self.list_topics.publish(_list_name(entry))

    def remove(self, entry: CatalogueEntry) -> None:
        """Remove the entry with this name or URI, or raise `ValueError`. Running calls finish."""
        match entry:
            case Tool():
                self.tools.remove(entry.name)
                del self.mirrored_arguments[entry.name]
            case Resource():
                for uri in _all_uris(self.resources.remove(entry.uri)):
                    del self._resources_by_uri[uri]
            case ResourceTemplate():
                self.templates.remove(entry.uri_template)
            case Prompt():
                self.prompts.remove(entry.name)
        self.list_topics.publish(_list_name(entry))

    def may_change(self, *lists: ListName) -> None:
        """Advertise `listChanged` for these lists. Call this before serving."""
        for name in lists:
            if name not in get_args(ListName):
                raise ValueError(f"{name!r} is not one of {', '.join(get_args(ListName))}")
            self.changing_lists.add(name)

    def publish(self, topic: Hashable) -> None:
        """Notify the subscribers of every URI with this topic that the resource has changed.

        The notifications are only queued here, and unsent duplicates are coalesced.
        """
        self.resource_topics.publish(topic)

    def publish_all(self) -> None:
        """Notify the subscribers of every resource that it may have changed."""
        self.resource_topics.publish_all()

    def may_follow(self, topic: Hashable, principal: object) -> bool:
        return self.audience is None or self.audience.may_follow(topic, principal)

    def source_of(self, uri: str) -> Resource | ResourceTemplate | None:
        """Return the resource or resource template that serves this URI."""
        if resource := self._resources_by_uri.get(uri):
            return resource
        matching = (template for template in self.templates.values() if template.matches(uri))
        return next(matching, None)

    def _add_resource(self, resource: Resource) -> None:
        uris = _all_uris(resource)
        for uri in uris:
            if uri in self._resources_by_uri or uris.count(uri) > 1:
                raise ValueError(f"the resource {uri!r} is defined twice")
        self.resources.add(resource.uri, resource)
        self._resources_by_uri |= dict.fromkeys(uris, resource)


def _all_uris(resource: Resource) -> Sequence[str]:
    return (resource.uri, *resource.aliases)


def _list_name(entry: CatalogueEntry) -> ListName:
    match entry:
        case Tool():
            return "tools"
        case Prompt():
            return "prompts"
        case Resource() | ResourceTemplate():
            return "resources"
        case _:
            raise TypeError(f"a catalogue cannot hold {entry!r}")


def find_mirrored_arguments(
    tool: str, input_schema: Mapping[str, Any]
) -> Sequence[MirroredArgument]:
    """Return the arguments annotated with `x-mcp-header`. Raises `ValueError` for a misuse."""
    by_suffix: dict[str, MirroredArgument] = {}
    for path, schema in _find_annotated_schemas(input_schema, ()):
        suffix = schema[_HEADER_ANNOTATION]
        subject = f"{_HEADER_ANNOTATION} {suffix!r} of the tool {tool!r}"
        if not path:
            raise ValueError(f"{subject} must be on a property reached through properties alone")
        if not isinstance(suffix, str) or not _HEADER_TOKEN.fullmatch(suffix):
            raise ValueError(f"{subject} cannot be part of a header's name")
        if schema.get("type") not in _MIRRORABLE_TYPES:
            raise ValueError(f"{subject} must be on a string, an integer or a boolean")
        if suffix.lower() in by_suffix:
            raise ValueError(f"{subject} is used twice")
        by_suffix[suffix.lower()] = MirroredArgument(f"Mcp-Param-{suffix}", path)
    return tuple(by_suffix.values())


def _find_annotated_schemas(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, Mapping[str, Any]]]:
    """Yield each annotated subschema with its path, or `None` if not reached by `properties`."""
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from _find_annotated_schemas(member, None)
    elif isinstance(schema, Mapping):
        if _HEADER_ANNOTATION in schema:
            yield path, schema
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, Mapping):
                for name, member in value.items():
                    yield from _find_annotated_schemas(
                        member, None if path is None else (*path, name)
                    )
            elif keyword not in _KEYWORDS_HOLDING_DATA:
                yield from _find_annotated_schemas(value, None)
