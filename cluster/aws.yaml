# GPU workers on AWS, started on demand. Fill in REPLACE_ME, then: ./run cluster-up cluster/aws.yaml
cluster_name: fscil
auth_mode: token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # A stopped instance's disk is still billed.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # Its cores and memory are for the driver and Train's controllers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # Ubuntu 24.04 with NVIDIA driver 580 or later, in your region. Ray's default is too old.
      ImageId: &image REPLACE_ME
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      # Delete this line for on-demand instances.
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

# Not the whole checkout: Ray would hash .venv and runs/, and copy them to every worker.
file_mounts:
  ~/fscil-ray/pyproject.toml: pyproject.toml
  ~/fscil-ray/README.md: README.md
  ~/fscil-ray/LICENSE: LICENSE
  ~/fscil-ray/fscil_ray: fscil_ray
  ~/fscil-ray/search_spaces: search_spaces
rsync_exclude: [__pycache__]

setup_commands:
  # A new instance may still be running its own apt. Compiling needs gcc and Python's headers.
  - for try in $(seq 30); do sudo apt-get update -q && sudo apt-get install -qy python3-venv python3-dev gcc && break; sleep 10; done
  - test -x ~/fscil-venv/bin/pip || python3 -m venv ~/fscil-venv
  # Pinned, because a worker that starts next week must get the head's Ray.
  - cd ~/fscil-ray && ~/fscil-venv/bin/pip install --quiet '.[cluster]' ray==2.61.0
  # The launcher expects `ray` on PATH.
  - grep -q fscil-venv ~/.bashrc || echo '. ~/fscil-venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  - ~/fscil-venv/bin/pip install --quiet boto3

head_start_ray_commands:
  - ray stop
  # Submitted jobs run in this folder.
  - >-
    ulimit -n 65536; cd ~/fscil-ray && RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
