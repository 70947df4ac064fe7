"""Live resources: listing each collection, and telling subscribers of every change."""

from mcp_endpoint import Catalogue, Resource
from mddbd.operations.documents.listing import list_collections
from mddbd.operations.events.following import Changed
from mddbd.operations.operation import Nothing
from mddbd.operations.server.protocol_state import ENDPOINT
from mddbd.tools.calling import Gateway
from mddbd.tools.resources import collection_resource, topics_of


class Publisher:
    def __init__(self, catalogue: Catalogue, gateway: Gateway) -> None:
        catalogue.may_change("resources")
        self._catalogue = catalogue
        self._gateway = gateway
        self._listed: dict[str, Resource] = {}

    async def publish(self, changed: Changed) -> None:
        await self._relist()
        if not changed.is_complete:
            self._catalogue.publish_all()
        for topic in {topic for address in changed.addresses for topic in topics_of(address)}:
            self._catalogue.publish(topic)

    async def _relist(self) -> None:
        names = (await self._gateway.database.call(list_collections, Nothing(), ENDPOINT)).names
        for gone in self._listed.keys() - names:
            self._catalogue.remove(self._listed.pop(gone))
        for name in names:
            if name not in self._listed:
                self._listed[name] = collection_resource(name, self._gateway)
                self._catalogue.add(self._listed[name])
