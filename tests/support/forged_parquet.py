"""Parquet files of reports, written field by field so that any size in them can be false."""

import base64
import zlib

import flatbuffers

INT32, INT64, BYTES, FIXED = 1, 2, 6, 7
PLAIN, RLE, LENGTHS, DICTIONARY = 0, 3, 6, 8
COLUMNS = {"donor": INT64, "measure": BYTES, "digest": BYTES, "period": INT32, "group": BYTES, "report": BYTES}


class Long(int):
    pass


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value):
    """The type and bytes of a value. A dict is a struct."""
    if isinstance(value, int):
        return 6 if isinstance(value, Long) else 5, varint(value << 1 ^ value >> 63)
    if isinstance(value, bytes):
        return 8, varint(len(value)) + value
    if isinstance(value, list):
        kinds, items = zip(*map(thrift, value), strict=True)
        return 9, bytes([0xF0 | kinds[0]]) + varint(len(value)) + b"".join(items)
    fields = ((number, *thrift(item)) for number, item in value.items())
    return 12, b"".join(bytes([kind]) + varint(2 * number) + item for number, kind, item in fields) + b"\0"


def page(body, values, encoding=PLAIN, is_dictionary=False):
    packed = zlib.compress(body, wbits=31)
    kind = {1: 2, 7: {1: values, 2: PLAIN}} if is_dictionary else {1: 0, 5: {1: values, 2: encoding, 3: RLE, 4: RLE}}
    return thrift(dict(sorted((kind | {2: len(body), 3: len(packed)}).items())))[1] + packed


def levels(rows, present):
    run = varint(2 * rows) + bytes([present])
    return len(run).to_bytes(4, "little") + run


def zero_deltas(count):
    return b"".join(map(varint, [-(-count // 128) * 128, 1, count, 0, 0, 0]))


def doubling_arrow_schema(depth):
    """A struct whose two children are one and the same struct, and so on down."""
    builder, fields = flatbuffers.Builder(), []

    def table(tag=None, **pointers):
        builder.StartObject(7)
        for slot, pointer in pointers.items():
            builder.PrependUOffsetTRelativeSlot(int(slot[-1]), pointer, 0)
        if tag:
            builder.PrependUint8Slot(*tag, 0)
        return builder.EndObject()

    def vector(items):
        builder.StartVector(4, len(items), 4)
        for item in items:
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    for _ in range(depth):
        kind = 13 if fields else 1  # A struct, or null.
        fields = [table((2, kind), slot0=builder.CreateString("x"), slot3=table(), slot5=vector(fields))] * 2
    builder.Finish(table((1, 1), slot2=table(slot1=vector(fields))))
    return base64.b64encode(builder.Output())


def forged(rows, report=None, report_type=None, stated_rows=None, footer=None):
    """Every cell is null but for those of `report`, which are pages. The footer says that each column is tiny."""
    content, chunks, schema = b"PAR1", [], [{4: b"root", 5: len(COLUMNS)}]
    stated = Long(rows if stated_rows is None else stated_rows)
    for name, kind in COLUMNS.items():
        pages = report if name == "report" and report else page(levels(rows, 0), rows)
        element = {1: kind, 3: 1, 4: name.encode()} | ({6: 0} if kind == BYTES and name != "report" else {})
        schema.append(dict(sorted((element | (report_type or {} if name == "report" else {})).items())))
        sizes = {5: stated, 6: Long(10), 7: Long(len(pages)), 9: Long(len(content))}
        chunks.append({2: Long(0), 3: {1: schema[-1][1], 2: [PLAIN], 3: [name.encode()], 4: 2} | sizes})
        content += pages
    _, footer = thrift({1: 1, 2: schema, 3: stated, 4: [{1: chunks, 2: Long(10), 3: stated}]} | (footer or {}))
    return content + footer + len(footer).to_bytes(4, "little") + b"PAR1"
