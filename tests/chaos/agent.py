"""A small agent CLI. Like the SDKs, it gives up on a slow call and sends it again."""

import http.client
import json
import subprocess
import sys

address, key = sys.argv[1].removeprefix("http://"), sys.argv[2]
BASH = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
messages = [{"role": "user", "content": sys.stdin.read()}]


def ask():
    body = json.dumps({"messages": messages, "tools": [{"type": "function", "function": BASH}]})
    for attempt in range(1000):
        connection = http.client.HTTPConnection(address, timeout=1)
        try:
            headers = {"x-api-key": key, "x-stainless-retry-count": str(attempt)}
            connection.request("POST", "/v1/chat/completions", body, headers)
            return json.load(connection.getresponse())["choices"][0]["message"]
        except TimeoutError:
            connection.close()
    raise TimeoutError


def run(function):
    try:
        command = json.loads(function["arguments"])["command"]
    except (ValueError, LookupError, TypeError):
        return "That is not a command."
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


while calls := (reply := ask()).get("tool_calls"):
    messages.append(reply)
    messages += [{"role": "tool", "tool_call_id": c["id"], "content": run(c["function"])} for c in calls]
