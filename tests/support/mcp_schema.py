"""Validation of messages against the published JSON Schema of an MCP revision."""

import json

from jsonschema.validators import validator_for


class Schema:
    def __init__(self, folder, revision):
        document = json.loads((folder / "mcp-schema" / f"{revision}.json").read_bytes())
        self._definitions = "$defs" if "$defs" in document else "definitions"
        self._validator = validator_for(document)(document)

    def errors(self, value, definition):
        validator = self._validator.evolve(schema={"$ref": f"#/{self._definitions}/{definition}"})
        return [error.message for error in validator.iter_errors(value)]

    def errors_in(self, answer, result_definition):
        found = self.errors(answer.result, result_definition)
        for message in answer.messages:
            found += self.errors(message, "JSONRPCMessage")
        for notification in answer.messages[:-1]:
            found += self.errors(notification, "ServerNotification")
        return found
