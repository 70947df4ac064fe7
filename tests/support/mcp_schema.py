"""Validation of messages against the published JSON Schema of an MCP revision."""

import json

from jsonschema.validators import validator_for


class Schema:
    def __init__(self, folder, revision):
        document = json.loads((folder / "mcp-schema" / f"{revision}.json").read_bytes())
        self._definitions = "$defs" if "$defs" in document else "definitions"
        self._validator = validator_for(document)(document)

    def faults(self, value, definition):
        validator = self._validator.evolve(schema={"$ref": f"#/{self._definitions}/{definition}"})
        return [error.message for error in validator.iter_errors(value)]

    def faults_in(self, answer, result_definition):
        found = self.faults(answer.result, result_definition)
        for message in answer.messages:
            found += self.faults(message, "JSONRPCMessage")
        for notification in answer.messages[:-1]:
            found += self.faults(notification, "ServerNotification")
        return found
