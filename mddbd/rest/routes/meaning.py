"""The routes of search by meaning."""

from typing import Any

from aiohttp import web

from mddbd.operations.meaning import comparing, hybrid, models, searching, upkeep
from mddbd.rest.route import Call, Route

_CONFIGS = "/v1/embedding-configs"


async def _as_nothing(_: object, call: Call[Any]) -> web.Response:
    return web.Response()


MEANING_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/vector-search", searching.vector_search),
    Route("POST", "/v1/hybrid-search", hybrid.hybrid_search),
    Route("POST", "/v1/cross-search", searching.cross_search),
    Route("POST", "/v1/classify", comparing.classify),
    Route("POST", "/v1/find-duplicates", comparing.find_duplicates),
    Route("POST", "/v1/vector-reindex", upkeep.vector_reindex),
    Route("GET", "/v1/vector-stats", upkeep.vector_stats),
    Route("GET", _CONFIGS, models.list_embedding_configs),
    Route("POST", _CONFIGS, models.create_embedding_config, status=201),
    Route("POST", f"{_CONFIGS}/set-default", models.set_default_embedding_config),
    Route("GET", f"{_CONFIGS}/{{id}}", models.get_embedding_config),
    Route("PUT", f"{_CONFIGS}/{{id}}", models.update_embedding_config),
    Route(
        "DELETE", f"{_CONFIGS}/{{id}}", models.delete_embedding_config, _as_nothing, 204, gives={}
    ),
)
