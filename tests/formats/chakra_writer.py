"""Writes Chakra files straight from the protobuf wire format, so that tests do not share the reader's schema."""

COMPUTE, COLLECTIVE = 4, 7


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(int(value))
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _attrs(number, attrs):
    kinds = {bool: 27, int: 9, str: 29}
    return b"".join(_field(number, _field(1, k) + _field(kinds[type(v)], v)) for k, v in attrs.items())


def _tensors(storages):
    values = [[storage + 100, storage, 0, 4, 4, "cuda:0"] for storage in storages]
    parts = (values, [[4]] * len(values), ["Tensor(float)"] * len(values))
    return b"".join(_field(number, repr(part)) for number, part in enumerate(parts, 1))


def message(number, name, parent, reads=(), writes=(), *, after=(), us=0, kind=COMPUTE, **attrs):
    """A node. `reads` and `writes` are storage ids, and `after` is its `data_deps`."""
    if name.startswith("aten::"):
        attrs["op_schema"] = f"{name}(Tensor self) -> Tensor"
    fields = (number, name, kind, _varint(parent), b"".join(map(_varint, after)), 0, us)
    fields += (_tensors(reads), _tensors(writes))
    body = b"".join(_field(number, value) for number, value in enumerate(fields, 1))
    return body + _attrs(10, {"is_cpu_op": True, **attrs})


def chakra(*nodes):
    messages = [_attrs(2, {"schema": "1.0.2-chakra.0.0.4", "pid": 7}), *nodes]
    return b"".join(_varint(len(data)) + data for data in messages)
