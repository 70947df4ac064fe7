"""What each MCP client must be told to reach a running daemon."""

from pydantic import Field

from mddbd.client_configs import CLIENTS, DEFAULT_NAME, Client, Http, configuration
from mddbd.operations.operation import Access, Request, Result, Scope, operation


class GetClientConfigs(Request):
    url: str = Field(max_length=2000, description="The MCP endpoint, as the client reaches it.")


class ClientConfig(Result):
    client: str
    title: str
    instructions: str
    text: str


class ClientConfigs(Result):
    configs: list[ClientConfig]


@operation(Access.SIGNED_IN)
async def get_client_configs(request: GetClientConfigs, scope: Scope) -> ClientConfigs:
    """Give the configuration that connects each of the common MCP clients to a URL."""
    return ClientConfigs(configs=[_config(*each, request.url) for each in CLIENTS.items()])


def _config(name: str, client: Client, url: str) -> ClientConfig:
    if client.takes_url:
        instructions, text = client.instructions, configuration(client, DEFAULT_NAME, Http(url))
    else:
        instructions = "It takes no URL. Where the database is, this prints its configuration."
        text = f"mddbd connect {name}"
    return ClientConfig(client=name, title=client.title, instructions=instructions, text=text)
