"""A stateful MCP server for workdirs, on the standard library alone."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BESIDE = Path(__file__).with_name("beside")
remembered = []


def save(name):
    """It keeps the name in memory, in the workspace and beside its own code."""
    remembered.append(name)
    BESIDE.mkdir(exist_ok=True)
    for folder in (Path(), BESIDE):
        (folder / f"{name}.note").write_text(name)
    return "saved"


def recall():
    return " ".join([*remembered, *(path.stem for f in (Path(), BESIDE) for path in f.glob("*.note"))])


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, input="").stdout


def wait(seconds):
    time.sleep(seconds)
    return "awake"


def started_with():
    return json.dumps([sys.argv[1:], os.environ.get("MODE")])


TOOLS = {tool.__name__: tool for tool in (save, recall, shell, wait, started_with)}


def answer(method, params):
    if method == "initialize":
        info = {"name": "notes", "version": "1"}
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": info,
        }
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    try:
        text = TOOLS[params["name"]](**params.get("arguments", {}))
    except Exception as error:
        return {"content": [{"type": "text", "text": f"refused: {error}"}], "isError": True}
    return {"content": [{"type": "text", "text": text}], "structuredContent": {"result": text}}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
