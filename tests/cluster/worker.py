"""A worker for BuildGrid, which packages none: worker.py ADDRESS NAME GPUS RUNNER...

It runs under BuildGrid's Python, hands each lease to buildbox-run, and prints each one's number.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as execution
from buildgrid._protos.google.devtools.remoteworkers.v1test2 import bots_pb2 as bots
from buildgrid._protos.google.devtools.remoteworkers.v1test2.bots_pb2_grpc import BotsStub

address, name, gpus, *runner = sys.argv[1:]
service = BotsStub(grpc.insecure_channel(address))
session = bots.BotSession(bot_id=name, status=bots.OK)
session.worker.devices.add(handle=name).properties.add(key="gpus", value=gpus)
session = service.CreateBotSession(bots.CreateBotSessionRequest(bot_session=session))


def update():
    request = bots.UpdateBotSessionRequest(name=session.name, bot_session=session)
    return service.UpdateBotSession(request, timeout=2)


while True:
    if not (session := update()).leases:
        time.sleep(0.2)
        continue
    session.leases[0].state = bots.ACTIVE
    print(session.leases[0].id, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        action, result = Path(folder, "action"), Path(folder, "result")
        action.write_bytes(session.leases[0].payload.value)
        options = [f"--action={action}", f"--action-result={result}", f"--workspace-path={folder}"]
        process = subprocess.Popen(
            [*runner, *options, f"--remote=http://{address}"], stdout=sys.stderr
        )
        while process.poll() is None:
            session = update()
            time.sleep(0.2)
        for lease in session.leases:
            lease.result.Pack(execution.ActionResult.FromString(result.read_bytes()))
            lease.state = bots.COMPLETED
