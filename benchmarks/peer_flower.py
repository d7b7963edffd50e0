"""An exchange on Flower's deprecated direct path: peer_flower.py server|client ADDRESS PARAMETERS REPORT"""

import json
import logging
import sys
import time
from pathlib import Path

import flwr
import numpy as np

role, address, parameters, report = sys.argv[1:]
logging.getLogger("flwr").setLevel(logging.ERROR)


class Echo(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {}


if role == "client":
    flwr.client.start_client(server_address=address, client=Echo().to_client(), insecure=True)
else:
    moments = []
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(int(parameters), np.float32)]),
        on_fit_config_fn=lambda round: moments.append(time.perf_counter()) or {},
    )
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(1000), strategy=strategy)
    Path(report).write_text(json.dumps(np.diff(moments)[1:].tolist()))
