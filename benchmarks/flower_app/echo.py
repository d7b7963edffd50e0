"""An exchange on Flower's deployment runtime. Its nodes only echo, and the server polls as fast as is of use."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()


@client.train()
def echo(message, context):
    return Message(message.content, reply_to=message)


@server.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < 2:
        time.sleep(0.1)
    model, times = np.zeros(context.run_config["parameters"], np.float32), []
    for _ in range(9):
        began = time.perf_counter()
        messages = [Message(RecordDict({"x": ArrayRecord([model])}), node, "train") for node in nodes]
        waiting = set(grid.push_messages(messages))
        # Its own send_and_receive sleeps three seconds between looks.
        while waiting:
            time.sleep(0.05)
            for reply in grid.pull_messages(waiting):
                assert not reply.has_error(), reply.error
                waiting.remove(reply.metadata.reply_to_message_id)
        times.append(time.perf_counter() - began)
    Path(context.run_config["report"]).write_text(json.dumps(times[1:]))
