"""Reads Chakra `.et` files: length-prefixed protobuf messages, one of metadata and then one per ET node.

A node's `data_deps` are execution order, not tensor flow, so they are not read. Data dependencies come from the
tensors, as for any execution trace.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from etgraph.errors import TraceError
from etgraph.formats import bounds, comms, conversion
from etgraph.formats.execution_trace import Builder, Side
from etgraph.formats.limits import Limits
from etgraph.formats.sources import Source
from etgraph.model.columns import UNKNOWN, ints
from etgraph.model.text import dumps, integer, loads
from etgraph.model.traces import Comm, DeviceEtNode, ExecutionTrace

_METADATA = 1
_COMM_TYPES = (5, 6, 7)
_LONGEST_US = 2**40
_REPR_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|\b(?:True|False|None)\b|-?\b(?:inf|nan)\b|[()]""")
_REPR_WORDS = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}
_MESSAGES = {
    "Attribute": "1 name string, 5 float float, 7 int32 int32, 9 int64 int64, 11 uint32 uint32, 13 uint64 uint64, "
    "27 bool bool, 29 string string",
    "Side": "1 values string, 2 shapes string, 3 types string",
    "Metadata": "1 version string, 2 attrs *Attribute",
    "Node": "1 id uint64, 2 name string, 3 type int32, 4 ctrl_deps *uint64, 7 dur_us uint64, 8 inputs Side, "
    "9 outputs Side, 10 attrs *Attribute",
}


def looks_like_chakra(head: bytes) -> bool:
    """The format has no magic number: it opens with a length, then a version or the attribute `schema`."""
    return (
        re.match(rb"[\x80-\xff]?[\x01-\x7f](\x0a[\x01-\x20]\d+\.\d|\x12.{1,2}\x0a\x06schema)", head, re.DOTALL)
        is not None
    )


def read_chakra(source: Source, limits: Limits, *, salvage: bool) -> ExecutionTrace:
    from google.protobuf.message import DecodeError

    builder = Builder()
    header: dict[str, Any] = {}
    durations: list[int] = []
    device_et_nodes: list[DeviceEtNode] = []
    device_ids: list[int] = []
    losses: list[str] = []
    offset = 0
    try:
        for offset, data in _messages(source, limits):
            if offset == 0:
                header = _attrs(_message_types()["Metadata"].FromString(data))
                continue
            et_node = _message_types()["Node"].FromString(data)
            name, attrs = _text(et_node.name), _attrs(et_node)
            parent = integer(et_node.ctrl_deps[0], 0) if et_node.ctrl_deps else None
            dur_ns = et_node.dur_us * 1000 if et_node.dur_us < _LONGEST_US else 0
            if attrs.get("is_cpu_op") is False and et_node.type != _METADATA:
                comm = Comm(name=comms.comm_name(name), bytes=comms.count(attrs.get("comm_size")))
                # Older converters put the stream where a host op has its thread.
                stream = comms.count(attrs.get("stream", attrs.get("tid")))
                device_ids.append(integer(et_node.id, 0))
                device_et_nodes.append(
                    DeviceEtNode(name, parent or 0, dur_ns, stream, comm if et_node.type in _COMM_TYPES else None)
                )
                continue
            sides = [_side(side, source.name, limits) for side in (et_node.inputs, et_node.outputs)]
            builder.add(et_node.id, name, parent, attrs, *sides)
            durations.append(dur_ns)
    except (DecodeError, UnicodeDecodeError, EOFError) as error:
        cut = isinstance(error, EOFError)
        fact = f"{source.name} is {'truncated' if cut else 'damaged'} at byte {error.args[0] if cut else offset:,}"
        if not salvage:
            raise TraceError(f"{fact}. Pass --salvage to keep the nodes before that.") from error
        losses.append(fact)
    trace = builder.finish(source.name, header, ints(durations if any(durations) else [UNKNOWN] * len(durations)))
    trace.chakra, trace.device_et_nodes, trace.continues = True, device_et_nodes, conversion.continuations(trace)
    trace.partial, trace.losses = bool(losses), losses
    trace.warnings += [f"{fact}. Kept the nodes before that; the run is marked partial." for fact in losses]
    conversion.drop_stale_parents(trace, ints(device_ids))
    return trace


def _messages(source: Source, limits: Limits) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while byte := source.read(1):
        size, width = byte[0] & 0x7F, 1
        while byte[0] & 0x80 and width < 10:
            if not (byte := source.read(1)):
                raise EOFError(offset)
            size |= (byte[0] & 0x7F) << (7 * width)
            width += 1
        if size > bounds.longest_record(limits):
            raise TraceError(
                f"{source.name} has a record of {size:,} bytes at byte {offset:,}. "
                "If the file is not damaged, raise --max-string."
            )
        data = source.read(size)
        if len(data) < size:
            raise EOFError(offset)
        yield offset, data
        offset += width + size
    if source.cut_short:
        raise EOFError(offset)


def _text(value: str | bytes) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _attrs(message: Any) -> dict[str, Any]:
    return {
        _text(attr.name): _text(value) if isinstance(value, bytes) else value
        for attr in message.attrs
        for field, value in attr.ListFields()
        if field.name != "name"
    }


def _side(side: Any, file: str, limits: Limits) -> tuple[bytes, Side]:
    values, types, shapes = (_json(_text(text), file, limits) for text in (side.values, side.types, side.shapes))
    return values, (types, shapes, b"")


def _json(python_repr: str, file: str, limits: Limits) -> bytes:
    """JSON for the `repr` of nested lists, which is how Chakra stores arguments."""

    def convert(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] in "'\"":
            return dumps(re.sub(r"""\\([\\'"])""", r"\1", token[1:-1]))
        return _REPR_WORDS.get(token) or f'"{token}"'

    text = _REPR_TOKEN.sub(convert, python_repr).encode()
    if len(text) > min(limits.max_nesting, limits.max_string):
        bounds.check(text, file, limits)
    try:
        loads(text)
    except ValueError:
        return b"[]"
    return text


@cache
def _message_types() -> dict[str, Any]:
    """Message classes for the fields that are read, built at run time so that no generated code pins protobuf."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", package="chakra", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in (entry.split() for entry in fields.split(", ")):
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            kind = kind.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".chakra.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"chakra.{name}")) for name in _MESSAGES}
