# Stoker with PyTorch and Spark, as the pods of `stoker job k8s` need them. Add your code in an image of your own:
#
#   FROM stoker
#   COPY train.py .

FROM debian:12-slim AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /source
COPY scripts/setup.sh scripts/
RUN root=/source && . scripts/setup.sh && need_packages ca-certificates "${build_packages[@]}"
COPY . .
RUN python3 -m venv /opt/build \
 && /opt/build/bin/pip wheel --no-deps --wheel-dir /wheel . \
 && python3 -m zipfile --extract /wheel/*.whl /unpacked \
 && scripts/linked_packages.sh /unpacked/stoker/_core*.so > /wheel/packages.txt

FROM debian:12-slim
ARG PACKAGES="torch"
ARG EXTRAS="aws,parquet,delta,iceberg,prometheus,spark"
RUN --mount=from=build,source=/wheel,target=/wheel \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs --arg-file=/wheel/packages.txt apt-get install -y --no-install-recommends \
      ca-certificates default-jre-headless procps python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/stoker \
 && /opt/stoker/bin/pip install --no-cache-dir $PACKAGES "$(echo /wheel/*.whl)[$EXTRAS]" \
 && useradd --uid 1000 --create-home stoker
ENV PATH=/opt/stoker/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
# Where GKE's device plugin mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /home/stoker
CMD ["stoker", "--help"]
