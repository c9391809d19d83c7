#!/usr/bin/env bash
# Trains under the real torchrun, with both kinds of rendezvous, and compares with one rank.
# Then kills torchrun, whose ranks must save and stop.
#
#   tests/launch/torchrun.sh PYTHON BUILD/bin/m3d
set -euo pipefail
python=$1
m3d=$(realpath "$2")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

seq 3000 >corpus.txt
cat >train.toml <<'END'
run = { precision = "fp64", timeout = 120 }
model = { layers = 2, hidden = 16, heads = 2, hidden_dropout = 0.1 }
data = { path = "corpus.txt", seq_len = 12 }
train = { steps = 5, batch = 4 }
END
export M3D_CACHE=$folder/cache
"$m3d" run train.toml --set run.dir=one >/dev/null 2>&1

launch() {
  "$python" -m torch.distributed.run --nproc-per-node 4 "${@:2}" --no-python \
    "$m3d" run train.toml --set parallel.tensor=2 --set "run.dir=$1" >log 2>&1 || { cat log && exit 1; }
  grep '^ranks: 4 on 1 node (torchrun, gloo)' log
  "$python" - one/metrics.jsonl "$1/metrics.jsonl" <<'END'
import json, sys
one, many = ([json.loads(line)["loss"] for line in open(path)] for path in sys.argv[1:])
assert len(one) == len(many) == 5 and all(abs(a - b) < 1e-9 for a, b in zip(one, many)), (one, many)
END
}

port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
launch static --master-addr 127.0.0.1 --master-port "$port"
launch elastic --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1

# The pipe ends when the last rank does.
{
  "$python" -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port "$port" --no-python \
    "$m3d" run train.toml --set run.dir=killed --set train.steps=1000000 --set run.time_limit=100 &
  until [[ -s killed/metrics.jsonl ]] || ! kill -0 $!; do sleep 0.1; done
  kill -KILL $!
} 2>&1 | cat >log
if grep 'time_limit has passed' log || ! grep '^saved and stopped' log; then cat log && exit 1; fi
