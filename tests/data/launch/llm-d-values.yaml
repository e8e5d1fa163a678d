modelArtifacts:
  uri: hf://deepseek-ai/DeepSeek-V4.1-Flash
routing: {servicePort: 8000}
decode:
  create: true
  replicas: 1
  parallelism: {tensor: 8, data: 1}
  containers:
    - name: vllm
      image: ghcr.io/llm-d/llm-d-cuda:v0.8.0
      modelCommand: vllmServe
      args: [--kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
prefill:
  create: true
  replicas: 3
  parallelism: {tensor: 4}
  containers:
    - name: vllm
      image: ghcr.io/llm-d/llm-d-cuda:v0.8.0
      modelCommand: vllmServe
      args: [--kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
