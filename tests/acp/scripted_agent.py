"""An agent that plays the turns in its argument.

In a turn, text is a line to send, a number is a pause, and an object is the prompt's result.
"""

import json
import sys
import time

script = json.loads(sys.argv[1])
signed_in = "authMethods" not in script["hello"]


def answer(request, **outcome):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


for request in map(json.loads, sys.stdin):
    match request["method"]:
        case "initialize":
            answer(request, result={"protocolVersion": 1, **script["hello"]})
        case "authenticate":
            signed_in = request["params"]["methodId"] == "api-key"
            answer(request, result={})
        case "session/new" if not signed_in:
            answer(request, error={"code": -32000, "message": "Authentication required"})
        case "session/new":
            with open("session.json", "w") as file:
                json.dump(request["params"], file)
            answer(request, result={"sessionId": "s"})
        case "session/prompt":
            for item in script["turns"].pop(0):
                if isinstance(item, dict):
                    answer(request, result=item)
                elif isinstance(item, float):
                    time.sleep(item)
                else:
                    print(item, flush=True)
                    if "id" in json.loads(item):
                        sys.stdin.readline()
