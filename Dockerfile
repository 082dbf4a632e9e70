FROM python:3.11-slim-bookworm AS build

# PyTorch's build: cpu, or a CUDA one such as cu130, which brings its own CUDA libraries.
ARG TORCH=cpu
RUN python -m venv /opt/kshot
ENV PATH=/opt/kshot/bin:$PATH
WORKDIR /source
COPY constraints.txt .
# The versions are pinned by the constraints file.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt \
    --extra-index-url "https://download.pytorch.org/whl/${TORCH}" \
    "$(grep '^torch==' constraints.txt)+${TORCH}"
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm

RUN useradd --create-home --uid 10001 kshot \
    && install --directory --owner kshot /data /encoders
COPY --from=build /opt/kshot /opt/kshot
ENV PATH=/opt/kshot/bin:$PATH \
    KSHOT_DATA_DIR=/data \
    HF_HOME=/encoders
USER 10001
WORKDIR /home/kshot
VOLUME ["/data", "/encoders"]
EXPOSE 8000
# The empty ProxyHandler keeps the check from going through http_proxy.
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
CMD ["kshot", "serve", "--host", "0.0.0.0"]
