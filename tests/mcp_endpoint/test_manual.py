"""The examples in docs/handlers.md, run together as one plugin."""

import re
from types import SimpleNamespace

from tests.support.interactive_client import DECLARED, wait_for_task
from tests.support.wire import PROJECT_ROOT, accept, text_of, tool


async def test_the_handler_examples_work(http):
    page = (PROJECT_ROOT / "docs" / "handlers.md").read_text("utf-8")
    plugin = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), plugin)
    plugin["register"](SimpleNamespace(catalogue=http.catalogue))

    async with http.listen({"resourceSubscriptions": ["notes://all"]}) as events:
        await events.next()
        await http.ask("tools/call", tool("add_note", text="Hi"))
        assert (await events.next())["params"]["uri"] == "notes://all"
    prompt = await http.ask("prompts/get", {"name": "review", "arguments": {"audience": "Ada"}})
    plain = await http.ask("tools/call", tool("read_aloud"))
    answered = tool("read_aloud") | {"inputResponses": {"voice": accept(voice="low")}}
    created = await http.ask("tools/call", answered, meta=DECLARED)
    completed = await wait_for_task(http, created.result["taskId"], "completed")

    assert prompt.result["messages"][0]["content"]["text"].endswith("Ada:\nHi")
    assert text_of(plain.result) == "Read 1 in a plain voice"
    assert text_of(completed["result"]) == "Read 1 in a low voice"
