from mcp import Client
from mcp.types import ElicitResult

A = {"collection": "notes", "key": "a"}


async def test_history_is_truncated_only_as_far_as_the_user_confirmed(workspace):
    daemon = workspace.serve(MDDB_MCP_CONFIRM_DESTRUCTIVE="true", MDDB_MCP_TOOLSETS="admin")
    for _ in range(3):
        daemon.rest("add", **A)
    questions, answers = [], iter(["no", "yes, after another write", "yes", "no"])

    async def respond(context, params):
        questions.append(params.message)
        if "write" in (answer := next(answers)):
            daemon.rest("add", **A)
        return ElicitResult(action="accept", content={"confirm": answer != "no"})

    async with Client(daemon.mcp_url, mode="legacy", elicitation_callback=respond) as client:
        for is_error, left in [(True, 3), (True, 4), (False, 1), (False, 1)]:
            arguments = {"collection": "notes", "keep_revs": 1}
            assert (await client.call_tool("truncate_revisions", arguments)).is_error == is_error
            assert daemon.rest("revisions", **A)["total"] == left
        for fields in ({"icon": "x"}, {"max_revisions": 1}):
            await client.call_tool("set_collection_config", {"collection": "notes"} | fields)
    starts = [
        "Permanently erase 2 revisions",
        "Permanently erase 2 revisions",
        "Permanently erase 3 revisions",
        "Keep only the newest 1",
    ]
    assert all(
        question.startswith(start) for question, start in zip(questions, starts, strict=True)
    )
    assert daemon.rest("collection-config?collection=notes")["config"] == {
        "type": "default",
        "icon": "x",
    }
