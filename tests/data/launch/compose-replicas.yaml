x-server: &server
  image: lmsysorg/sglang:${SGLANG_TAG:-v0.5.22-cu130}
  environment:
    - SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE=1
    - HF_TOKEN=hf_secret
    - TP=4
  volumes: ["/data/DeepSeek-V4.1-Flash:/model:ro"]
  entrypoint: ["/bin/bash", "-lc"]
  command:
    - |
      exec python3 -m sglang.launch_server --model-path /model \
        --tp $$TP --ep $${TP} --mem-fraction-static ${FRACTION:-0.85}
services:
  first: *server
  more:
    <<: *server
    deploy: {replicas: 2}
  router:
    image: lmsysorg/sglang:latest
    command: python3 -m sglang_router.launch_router --worker-urls http://first:30000 --dp-aware
  redis:
    image: redis:7
    command: --save 60 1
    ports: [6379:6379]
