FROM python:3.11-slim
RUN --mount=target=/source pip install --no-cache-dir --constraint /source/constraints.txt grpcio-tools urllib3 \
    && cp -r /source/plugin /plugin \
    && cd /plugin \
    && python -m grpc_tools.protoc --proto_path=. --python_out=. --grpc_python_out=. api.proto \
    && printf '#!/bin/sh\nexec python /plugin/main.py\n' > /usr/local/bin/device-plugin \
    && chmod +x /usr/local/bin/device-plugin
