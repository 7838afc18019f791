"""Plays scripts of protocol messages. Run as a program, it records PostgreSQL's answers into them.

A line that starts with `>` is a message to send: a function of `Send`, and its arguments as Python literals. Adjacent
ones go out in one write. Lines that start with `<` are PostgreSQL's answers. Where Lakewire deliberately
differs, its own follow them, written with `!`.
"""

import ast
import json
import os
import re
import socket
import struct
import sys
from io import BytesIO
from itertools import groupby
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict
from support import PATIENCE, Database, scratch_database, unique

SCRIPTS = sorted(Path(__file__).with_name("wire").glob("*.wire"))

BARE = {
    "1": "ParseComplete",
    "2": "BindComplete",
    "3": "CloseComplete",
    "n": "NoData",
    "s": "PortalSuspended",
    "I": "EmptyQueryResponse",
    "c": "CopyDone",
}
# Each of these ends the answer to one message of the extended protocol.
FINAL = set("123nsITC")


def string(text):
    return text.encode() + b"\0"


def counted(code, numbers):
    return struct.pack(f"!h{len(numbers)}{code}", len(numbers), *numbers)


class Send:
    """Each function gives a message's type and its body."""

    def Query(sql):
        return b"Q", string(sql)

    def Parse(name, sql, types=()):
        return b"P", string(name) + string(sql) + counted("I", types)

    def Bind(portal, statement, values=(), formats=(), result_formats=()):
        """A binary value is written in hexadecimal."""
        body = string(portal) + string(statement) + counted("h", formats) + struct.pack("!h", len(values))
        for index, value in enumerate(values):
            if value is None:
                body += struct.pack("!i", -1)
            else:
                data = bytes.fromhex(value) if formats and formats[index % len(formats)] else value.encode()
                body += struct.pack("!i", len(data)) + data
        return b"B", body + counted("h", result_formats)

    def Describe(kind, name):
        return b"D", kind.encode() + string(name)

    def Execute(portal, limit=0):
        return b"E", string(portal) + struct.pack("!i", limit)

    def Close(kind, name):
        return b"C", kind.encode() + string(name)

    def Flush():
        return b"H", b""

    def Sync():
        return b"S", b""

    def CopyData(text):
        return b"d", text.encode()

    def CopyDone():
        return b"c", b""

    def CopyFail(reason):
        return b"f", string(reason)


def encode(line):
    name, _, arguments = line.removeprefix("> ").partition(" ")
    kind, body = getattr(Send, name)(*ast.literal_eval(f"[{arguments}]"))
    return kind + struct.pack("!i", len(body) + 4) + body


def show_value(data):
    text = data.decode(errors="replace")
    readable = "\ufffd" not in text and text.replace("\t", "").replace("\n", "").isprintable()
    return json.dumps(text, ensure_ascii=False) if readable else f"x{data.hex()}"


def show(kind, data):
    body = BytesIO(data)

    def numbers(layout):
        return struct.unpack(f"!{layout}", body.read(struct.calcsize(f"!{layout}")))

    def text():
        return b"".join(iter(lambda: body.read(1), b"\0")).decode()

    def column():
        name, (table, number, oid, size, modifier, binary) = text(), numbers("IhIhih")
        parts = [name, f"type={oid}", f"size={size}"]
        parts += [f"modifier={modifier}"] * (modifier != -1) + [f"column={number}"] * (table != 0)
        return " ".join(parts + ["binary"] * binary)

    def value():
        (length,) = numbers("i")
        return "NULL" if length < 0 else show_value(body.read(length))

    def each(read):
        return " | ".join(read() for _ in range(numbers("h")[0]))

    match kind:
        case "T":
            return f"RowDescription {each(column)}"
        case "D":
            return f"DataRow {each(value)}"
        case "t":
            return f"ParameterDescription {each(lambda: str(numbers('I')[0]))}"
        case "C":
            return f"CommandComplete {text()}"
        case "Z":
            return f"ReadyForQuery {data.decode()}"
        case "S":
            return f"ParameterStatus {text()}={text()}"
        case "E" | "N":
            fields = {field[0]: field[1:] for field in iter(text, "")}
            return f"{'ErrorResponse' if kind == 'E' else 'NoticeResponse'} {fields['S']} {fields['C']}"
        case "G" | "H":
            return f"{'CopyInResponse' if kind == 'G' else 'CopyOutResponse'} {data.hex()}"
        case "d":
            return f"CopyData {show_value(data)}"
    return BARE[kind]


def answers(stream, sent):
    """Reads all that these messages must bring: up to the last ReadyForQuery or, after a Flush, the last result."""
    names = [line.split()[1] for line in sent]
    flushed = names[-1] == "Flush"
    awaited = len(names) - names.count("Flush") if flushed else names.count("Sync") + names.count("Query")
    while awaited:
        try:
            header = stream.read(5)
        except TimeoutError:
            header = b""
        if not header:
            yield "< nothing more"
            return
        kind, length = chr(header[0]), int.from_bytes(header[1:])
        yield f"< {show(kind, stream.read(length - 4))}".rstrip()
        if flushed and kind == "E":
            return
        awaited -= kind in FINAL if flushed else kind == "Z"


def play(database, script):
    """The script, with this server's answers in place of those that it holds."""
    lines = []
    # libpq logs in, and the script takes the socket over.
    with (
        database.connect(sslmode="disable", gssencmode="disable") as login,
        socket.socket(fileno=os.dup(login.fileno())) as channel,
        channel.makefile("rb") as stream,
    ):
        channel.settimeout(PATIENCE)
        for mark, group in groupby(script.splitlines(), key=lambda line: line[:1]):
            group = list(group)
            if mark != "<":
                lines += group
            if mark == ">":
                channel.sendall(b"".join(map(encode, group)))
                lines += answers(stream, group)
                if lines[-1] == "< nothing more":
                    break
    return "\n".join(lines) + "\n"


def expected(script, kind):
    """The script with one server's answers only."""
    if kind == "lakewire":
        script = re.sub(r"(?m)(^<.*\n)+(?=!)", "", script)
        return re.sub(r"(?m)^!", "<", script)
    return re.sub(r"(?m)^!.*\n", "", script)


def record(paths):
    login = conninfo_to_dict(os.environ["LAKEWIRE_ORACLE_URL"])
    oracle = Database(login["host"], login.get("port", 5432), login["user"], login.get("password", ""), login["dbname"])
    os.environ["PGTZ"] = "UTC"
    for path in paths:
        with scratch_database(oracle, unique("wire")) as database:
            path.write_text(play(database, path.read_text()))


if __name__ == "__main__":
    record([Path(argument) for argument in sys.argv[1:]] or SCRIPTS)
