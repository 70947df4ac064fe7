"""Calls to the conversation memory routes."""


async def start_session(client, user="ann", **fields):
    return (await client.ok("memory/session", userId=user, **fields))["sessionId"]


def add_message(client, session, content, role="user", **fields):
    return client.ok("memory/message", sessionId=session, role=role, content=content, **fields)


async def recall(client, query, **fields):
    found = await client.ok("memory/recall", query=query, **fields)
    return [hit["document"]["contentMd"] for hit in found["results"]]
