# Start or update the cluster of cluster/aws.yaml or cluster/lab.yaml
[group('cluster')]
cluster-up file *options: (_filled-in file)
    ray up --disable-usage-stats "$@"

# Run fscil on that cluster's head, and follow its output
[group('cluster')]
cluster-submit file +arguments:
    #!/usr/bin/env bash
    # Submitted from the head, so the dashboard needs no tunnel and the job outlives SSH.
    set -euo pipefail
    job=$(python -c 'import shlex, sys; print(shlex.join(sys.argv[2:]))' "$@")
    ray exec "$1" "RAY_AUTH_MODE=token ray job submit --address http://127.0.0.1:8265 -- fscil $job --address auto"

# Take that cluster down. On AWS this deletes its disks
[group('cluster')]
cluster-down file *options:
    ray down "$@"

# Build the container image
[group('cluster')]
image name:
    docker build --file cluster/Dockerfile --tag "$1" .

# Start a RayJob, which brings up its own cluster
[group('cluster')]
kube-submit file='cluster/rayjob.yaml': (_filled-in file)
    kubectl create --filename "$1"

# Delete a RayJob and its cluster. The volume stays
[group('cluster')]
kube-down file='cluster/rayjob.yaml':
    kubectl delete --filename "$1"

# Queue fscil as a SLURM job: sbatch's options, if any, as --name=value, then fscil's arguments
[group('cluster')]
slurm-submit +arguments:
    #!/usr/bin/env bash
    set -eo pipefail
    options=()
    while [[ $1 == -* ]]; do options+=("$1"); shift; done
    sbatch "${options[@]}" cluster/slurm.sbatch "$@"

# Cancel a SLURM job
[group('cluster')]
slurm-down job:
    scancel "$1"

_filled-in file:
    @if grep -Hn '^[^#]*REPLACE_ME' "$1" >&2; then echo "Fill in these lines first." >&2; exit 1; fi
