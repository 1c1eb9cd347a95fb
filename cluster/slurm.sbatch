#!/bin/bash
# Starts Ray on the granted nodes and runs fscil on it. With fscil and ray on PATH:
#   sbatch --nodes=2 cluster/slurm.sbatch sweep SPACE.yaml --data DATA --out OUT
#SBATCH --job-name=fscil
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=2-00:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Tracing would put the token in the log.
set +x -euo pipefail

fail() {
    echo "slurm.sbatch: $*" >&2
    exit 1
}

# Runs on each node. Prints the cluster's address once the node has joined.
run_node() {
    local cpus=$1 folder=$2 gpus=${SLURM_GPUS_ON_NODE:-0}
    shift 2
    mkdir -m 700 "$folder" || exit

    # Left alone, Ray would offer the whole machine's memory.
    local mib=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus + ${SLURM_MEM_PER_GPU:-0} * gpus))}
    if ((mib > 0)); then
        local bytes=$((mib * 1024 * 1024))
        set -- "$@" --object-store-memory=$((bytes / 5)) --memory=$((bytes - bytes / 5))
    fi

    {
        until [[ -s $folder/ray_current_cluster ]]; do
            kill -0 $$ 2>/dev/null || exit
            sleep 0.1
        done
        cat "$folder/ray_current_cluster"
    } &
    # Port 0 takes a free port, so jobs can share a node.
    exec ray start --block --num-cpus="$cpus" --num-gpus="$gpus" --temp-dir="$folder" \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@" >&2
}

start_node() {
    local index=$1
    shift
    srun --overlap --export=ALL --nodes=1 --ntasks=1 --nodelist="${nodes[index]}" \
        --cpus-per-task="${cpus[index]}" \
        bash -c "$(declare -f run_node); run_node \"\$@\"" ray "${cpus[index]}" "$scratch-$index" "$@" \
        >"$scratch/$index" &
    steps[index]=$!
}

await_node() {
    until [[ -s $scratch/$1 ]]; do
        kill -0 "${steps[$1]}" 2>/dev/null || fail "Ray did not start on ${nodes[$1]}."
        ((SECONDS < 600)) || fail "Ray did not start on ${nodes[$1]} within 10 minutes."
        sleep 0.1
    done
}

finish() {
    local status=$? index
    set +e
    echo "slurm.sbatch: Ending Ray. SLURM will report its steps as killed." >&2
    kill "${steps[@]}" 2>/dev/null
    wait
    rm -r "$scratch"
    if ((status == 0)); then
        for index in "${!nodes[@]}"; do
            srun --overlap --nodes=1 --ntasks=1 --nodelist="${nodes[index]}" --cpus-per-task=1 \
                rm -rf "$scratch-$index"
        done
    else
        echo "slurm.sbatch: Ray's logs stay in $scratch-* on each node." >&2
    fi
    exit "$status"
}

[[ ${SLURM_JOB_NODELIST:-} ]] || fail "Submit this script with sbatch."
(($# > 0)) || fail "Give fscil's arguments, such as: sweep SPACE.yaml --data DATA --out OUT"
for program in fscil ray python; do
    command -v "$program" >/dev/null || fail "$program is not on PATH. Activate the environment first."
done

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
cpus=()
for group in ${SLURM_JOB_CPUS_PER_NODE//,/ }; do # such as 8(x2),4
    [[ $group =~ ^([0-9]+)(\(x([0-9]+)\))?$ ]] || fail "Cannot read SLURM_JOB_CPUS_PER_NODE."
    for ((i = 0; i < ${BASH_REMATCH[3]:-1}; i++)); do cpus+=("${BASH_REMATCH[1]}"); done
done
((${#nodes[@]} == ${#cpus[@]})) || fail "SLURM lists ${#nodes[@]} nodes, but cores for ${#cpus[@]}."

# The token travels in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
unset RAY_ADDRESS RAY_AUTH_TOKEN_PATH

# Not $TMPDIR: Ray's socket paths must fit in 107 bytes.
scratch=$(mktemp -d /tmp/fscil.XXXXXX)
steps=()
trap finish EXIT
# With these traps, bash lets fscil finish its own shutdown first.
trap 'exit 130' INT
trap 'exit 143' TERM

# Wherever grpc is installed, Ray starts a client server, and that one refuses port 0.
client_port=$(python -c 'import grpc, socket
with socket.socket() as s: s.bind(("", 0)); print(s.getsockname()[1])' 2>/dev/null) || client_port=

# The head is the node that runs this script, and so the driver.
head_index=0
for index in "${!nodes[@]}"; do
    if [[ ${nodes[index]} == "${SLURMD_NODENAME:-}" ]]; then head_index=$index; fi
done
# Ray tests the dashboard's port even with the dashboard off.
start_node "$head_index" --head --port=0 --include-dashboard=false --dashboard-port=0 \
    --disable-usage-stats ${client_port:+"--ray-client-server-port=$client_port"}
await_node "$head_index"
address=$(<"$scratch/$head_index")

for index in "${!nodes[@]}"; do
    ((index == head_index)) || start_node "$index" --address="$address"
done
for index in "${!nodes[@]}"; do await_node "$index"; done

# Not `auto`, which could find another job's Ray on this node.
fscil "$@" --address "$address"
