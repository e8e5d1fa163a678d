servingEngineSpec:
  modelSpec:
    - name: flash
      repository: vllm/vllm-openai
      tag: v0.32.0
      modelURL: deepseek-ai/DeepSeek-V4.1-Flash
      replicaCount: 2
      requestGPU: 4
      vllmConfig:
        tensorParallelSize: 4
        maxModelLen: 65536
        enablePrefixCaching: false
        extraArgs: ["--enable-expert-parallel", "--max-num-seqs", "32"]
routerSpec: {replicaCount: 1, extraArgs: ["--log-level", "info"]}
