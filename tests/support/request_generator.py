"""A request fuzzer: values that fit a JSON Schema, values that nearly do, and corrupt bodies."""

import gzip
import json

from tests.support.samples import TEXT, VALUES, VALUES_BY_OPERATION

ODD_TEXTS = [
    *("", " ", "\0", "a\0b", "\n", "\r\n", "\ufeff", "\uffff", "\u202e", "İß", "蜂蜜", "🐝" * 300),
    *("*", "?", "**", '"', '"a b"~99999999999999999999', "a AND", "NOT", "((((", "a~9", "\\"),
    *("%", "_", "'", "|", "%%a%%", "%s", "{}", "{0}", "[]", "null", "-1", "1e999", "NaN"),
    *("/", ".", "..", "../a.md", "a//b", "a/", "/a.md", "C:\\a", "a.md", "#", " > ", "# a > b"),
    *("meta.", "meta.tags", "addedAt", "a:b", "2026-13-45", "9999-12-31T23:59:60Z", "en_GB"),
    *("---\n", "---\na: &a [*a]\n---\n", "---\n[\n---\n", "[[" * 200, "> " * 2000, "[a](<b"),
    *("x" * 255, "x" * 5000, "word " * 4000, TEXT),
]
ODD_NUMBERS = [0, 1, 2, 3, -1, 10, 1000, 1001, 2**31, 2**53 - 1, 2**53, 2**63, 2**64, -(2**63)]
ODD_FRACTIONS = [0.5, -0.5, 1e-320, 1e308, -1e308]
ANYTHING = [None, True, 7, 1.5, "text", [], [[]], [None], {}, {"": {}}, {"a": [1, {"b": None}]}]
WEBHOOK_URL = VALUES_BY_OPERATION["register_webhook"]["url"]
"""A URL only for webhooks, whose delivery is off: any other operation would resolve its host."""


def _normalize_name(name):
    return name.replace("_", "").lower()


def _known_values():
    known = {}
    for values in (VALUES, *VALUES_BY_OPERATION.values()):
        for name, value in values.items():
            # `import_url` would fetch a URL, and a garbled one could lead anywhere.
            if isinstance(value, str) and name != "url":
                known.setdefault(_normalize_name(name), []).append(value)
    return known


class RequestGenerator:
    """Generates requests, mostly from the samples' values so that they pass the first checks."""

    def __init__(self, random, definitions=None):
        self.random = random
        self._definitions = definitions or {}
        self._known = _known_values()

    def generate(self, schema, name=""):
        random = self.random
        if "$ref" in schema:
            schema = self._definitions[schema["$ref"].rpartition("/")[2]] | schema
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.generate(random.choice(choices), name)
        if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return random.choice(choices)
        match schema.get("type"):
            case "object":
                return self._object(schema)
            case "array":
                items = schema.get("items", {})
                return [self.generate(items, name) for _ in range(random.choice([0, 1, 1, 2, 5]))]
            case "string":
                known = self._known.get(_normalize_name(name))
                return random.choice(known if known and random.random() < 0.8 else ODD_TEXTS)
            case "integer":
                return random.choice(ODD_NUMBERS[:4] if random.random() < 0.6 else ODD_NUMBERS)
            case "number":
                return random.choice(ODD_NUMBERS + ODD_FRACTIONS)
            case "boolean":
                return random.random() < 0.5
        return random.choice(ANYTHING)

    def mutate(self, value):
        """Return `value` with one random mutation."""
        random = self.random
        if isinstance(value, dict) and value and random.random() < 0.9:
            name = random.choice(sorted(value))
            rest = {other: item for other, item in value.items() if other != name}
            renamed = {random.choice(ODD_TEXTS): value[name]}
            return rest | random.choice([{}, renamed, *[{name: self.mutate(value[name])}] * 4])
        if isinstance(value, list) and value and random.random() < 0.7:
            return [*value[:-1], self.mutate(value[-1])]
        return random.choice(ANYTHING + ODD_NUMBERS + ODD_FRACTIONS + ["\ud800"])

    def corrupt(self, body):
        """Return a corrupt version of `body`, and the headers to send it with."""
        random = self.random
        offset = random.randrange(len(body) + 1)
        return random.choice(
            [
                (body[:offset], {}),
                (body[:offset] + random.randbytes(3) + body[offset:], {}),
                (body + body, {}),
                (body.decode("latin-1").encode("utf-16"), {}),
                (b"[" * 5000 + body + b"]" * 5000, {}),
                (body.replace(b"1", b"1" * 5000), {}),
                (body, {"Content-Encoding": random.choice(["gzip", "deflate", "br", "other"])}),
                (gzip.compress(body)[:-5], {"Content-Encoding": "gzip"}),
                (body, {"Content-Type": "multipart/form-data; boundary=" + "-" * offset}),
            ]
        )

    def _object(self, schema):
        random = self.random
        fields = schema.get("properties", {})
        needed = [*schema.get("required", ()), "collection"]
        share = random.choice([0, 0.2, 0.6])
        value = {
            name: self.generate(field, name)
            for name, field in fields.items()
            if name in needed or random.random() < share
        }
        if {"url", "events"} <= value.keys() and random.random() < 0.8:
            value["url"] = WEBHOOK_URL
        if isinstance(others := schema.get("additionalProperties"), dict):
            names = random.sample(["tags", "title", "tags:new", *ODD_TEXTS], random.randrange(3))
            value |= {name: self.generate(others) for name in names}
        return value


def as_json(value):
    return json.dumps(value).encode()
