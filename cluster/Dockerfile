# Build from the repository's root: ./run image NAME
# PyTorch's wheels bring CUDA's libraries, and the host brings the driver.
FROM python:3.11-slim-bookworm

# Keep equal to rayVersion in rayjob.yaml.
ARG RAY_VERSION=2.61.0

# Triton builds its launchers with a C compiler. This image already has Python's headers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY fscil_ray /src/fscil_ray
COPY search_spaces /src/search_spaces
RUN pip install --no-cache-dir "/src[cluster]" "ray==${RAY_VERSION}" \
    && useradd --create-home --uid 1000 --user-group fscil

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

# A number, so that Kubernetes can check runAsNonRoot.
USER 1000:1000
WORKDIR /home/fscil
COPY --chown=1000:1000 search_spaces search_spaces
CMD ["fscil", "--help"]
