"""Seeded damage to bytes, protobuf messages and JSON."""

import contextlib
import json

from google.protobuf.descriptor import FieldDescriptor

NUMBERS = [0, 1, 2, 3, 7, -1, -2, 64, 10**6, 2**31 - 1, 2**31, 2**40, 2**62, -(2**62)]


def mutated_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, length = rng.randrange(len(data)), rng.choice([1, 2, 4, 8])
        match rng.randrange(6):
            case 0 | 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at : at + length] = rng.randbytes(length)
            case 3:
                data[at : at + length] = rng.choice(NUMBERS).to_bytes(8, "little", signed=True)[
                    :length
                ]
            case 4:
                del data[at : at + length]
            case 5:
                data[at:at] = content[rng.randrange(len(content)) :][: length * 4]
    return bytes(data) if data != content else mutated_bytes(content, rng)


def fields_of(message):
    """Return the messages in which each field is set, or could be, by the field's descriptor."""
    places = {}

    def visit(message):
        for field in message.DESCRIPTOR.fields:
            value = getattr(message, field.name)
            is_list = hasattr(value, "append")
            if field.type != FieldDescriptor.TYPE_MESSAGE:
                if not field.containing_oneof or message.HasField(field.name):
                    places.setdefault(field, []).append(message)
            elif is_list:
                places.setdefault(field, []).append(message)
                for item in value:
                    visit(item)
            elif message.HasField(field.name):
                visit(value)

    visit(message)
    return places


def mutate_field(message, field, words, rng):
    def other(old):
        if isinstance(old, str):
            return rng.choice(words)
        if isinstance(old, bytes):
            return rng.randbytes(rng.choice([0, 1, len(old)]))
        return not old if isinstance(old, bool) else rng.choice([old - 1, old + 1, *NUMBERS])

    value = getattr(message, field.name)
    with contextlib.suppress(ValueError):  # The number does not fit the field.
        if not hasattr(value, "append"):
            setattr(message, field.name, other(value))
        elif value:
            position, choice = rng.randrange(len(value)), rng.randrange(3)
            if choice == 0:
                del value[position]
            elif choice == 1 or field.type == FieldDescriptor.TYPE_MESSAGE:
                value.append(value[position])
            else:
                value[position] = other(value[position])


def mutated_message(kind, content, rng):
    """Change one field that is set. A string becomes one that this field holds elsewhere."""
    root = kind.FromString(content)
    used = {
        field: holders
        for field, messages in fields_of(root).items()
        if (holders := [x for x in messages if field in dict(x.ListFields())])
    }
    field, holders = rng.choice(list(used.items()))
    values = [getattr(x, field.name) for x in holders]
    words = [x for value in values for x in (value if hasattr(value, "append") else [value])]
    mutate_field(rng.choice(holders), field, ["", *words], rng)
    return root.SerializePartialToString()


def mutated_json(content, rng):
    """Drop one entry, or put another value, or one from under the same key, in its place."""
    root, places = json.loads(content), {}

    def visit(node, label):
        for key in node if isinstance(node, dict) else range(len(node)):
            inner = key if isinstance(node, dict) else f"{label}[]"
            places.setdefault((inner, type(node[key])), []).append((node, key))
            if isinstance(node[key], dict | list):
                visit(node[key], inner)

    visit(root, "")
    alike = rng.choice(list(places.values()))
    (node, key), (source, its_key) = rng.choice(alike), rng.choice(alike)
    match rng.randrange(4):
        case 0:
            del node[key]
        case 1:
            node[key] = rng.choice([None, True, "", "x", 0.5, float("inf"), [], {}, [[]], 2**70])
        case 2 if type(node[key]) in (int, float):
            node[key] = rng.choice(NUMBERS)
        case _:
            node[key] = json.loads(json.dumps(source[its_key]))
    return json.dumps(root).encode()
