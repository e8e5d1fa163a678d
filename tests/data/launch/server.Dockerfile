# syntax=docker/dockerfile:1
ARG RELEASE=v0.36.0
FROM vllm/vllm-openai:${RELEASE} AS base
ARG TP=4
ENV TP=${TP} \
    # the longest request
    CONTEXT="131072"
RUN pip install --no-cache-dir runai-model-streamer
COPY serve-config.yaml /etc/vllm/
ENTRYPOINT vllm serve --config /etc/vllm/serve-config.yaml -tp $TP --max-model-len ${CONTEXT}
