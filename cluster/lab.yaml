# Your own machines, over SSH. Fill in REPLACE_ME, then: ./run cluster-up cluster/lab.yaml
cluster_name: fscil-lab
auth_mode: token

provider:
  type: local
  head_ip: REPLACE_ME
  worker_ips: [REPLACE_ME]

auth:
  # An account for this alone: the launcher's `ray stop` ends every Ray process of that user.
  ssh_user: REPLACE_ME
  # A key for this alone: it is copied to the head, which logs in to the workers.
  ssh_private_key: ~/.ssh/fscil-lab

# Not the whole checkout: Ray would hash .venv and runs/, and copy them to every worker.
file_mounts:
  ~/fscil-ray/pyproject.toml: pyproject.toml
  ~/fscil-ray/README.md: README.md
  ~/fscil-ray/LICENSE: LICENSE
  ~/fscil-ray/fscil_ray: fscil_ray
  ~/fscil-ray/search_spaces: search_spaces
rsync_exclude: [__pycache__]

setup_commands:
  - test -x ~/fscil-venv/bin/pip || python3 -m venv ~/fscil-venv
  # Pinned, because a machine added later must get the head's Ray.
  - cd ~/fscil-ray && ~/fscil-venv/bin/pip install --quiet '.[cluster]' ray==2.61.0
  # The launcher expects `ray` on PATH.
  - grep -q fscil-venv ~/.bashrc || echo '. ~/fscil-venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Submitted jobs run in this folder.
  - >-
    ulimit -n 65536; cd ~/fscil-ray && RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
